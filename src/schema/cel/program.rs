//! An expression whose names are resolved, ready to run.

use std::sync::Arc;

use super::lexer::Literal;
use crate::schema::pattern::Pattern;

#[derive(Debug)]
pub enum Expr {
    Literal(Literal),
    Literals(Box<[Literal]>),
    /// A position among the variables in scope: `self`, `oldSelf`, then those of the macros around.
    Variable(usize),
    /// A field or an index.
    Lookup(Box<[Expr; 2]>, Access),
    /// An entry marked `true` is an optional, and is left out if empty.
    List(Vec<(Expr, bool)>),
    Map(Vec<(Expr, Expr, bool)>),
    /// `||` if `decisive` is true, else `&&`.
    Logic {
        decisive: bool,
        terms: Vec<Expr>,
    },
    Conditional(Box<[Expr; 3]>),
    /// `orValue` if it `unwraps`, else `or`.
    Fallback {
        operands: Box<[Expr; 2]>,
        unwraps: bool,
    },
    /// `optMap` if it `wraps`, else `optFlatMap`.
    MapOptional {
        operands: Box<[Expr; 2]>,
        wraps: bool,
    },
    /// The regular expression is the second argument, where that is a constant.
    Call(Function, Vec<Expr>, Option<Arc<Pattern>>),
    Comprehension(Box<Comprehension>),
}

/// What `library::find` gives, and `library::call` runs.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub name: &'static str,
    /// The position of its library among all of them.
    pub library: usize,
    pub takes_regex: bool,
    /// Whether its work grows with each of its strings. The others charge for themselves.
    pub reads_arguments: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Required,
    Optional,
    Presence,
}

#[derive(Debug)]
pub struct Comprehension {
    pub fold: Fold,
    pub range: Expr,
    pub has_two_variables: bool,
    pub filter: Option<Expr>,
    pub body: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    All,
    Exists,
    ExistsOne,
    Filter,
    List,
    Map,
    MapEntries,
    SortBy,
}
