//! Resolves variables, functions and macros, and follows the schema far enough to find undefined fields.

use super::budget::Budget;
use super::lexer::Literal;
use super::library;
use super::parser::{self, Form, Node};
use super::program::{Access, Comprehension, Expr, Fold, Function};
use super::shape;
use super::value::Val;
use crate::schema::{Schema, Type, pattern};

const TYPES: [&str; 15] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional_type",
    "string",
    "type",
    "uint",
    "google.protobuf.Duration",
    "google.protobuf.Timestamp",
    "net.CIDR",
    "net.IP",
];
const OLD_SELF: usize = 1;

pub struct Compiled {
    pub program: Expr,
    pub uses_old_self: bool,
}

pub fn compile(source: &str, node: &Schema, result: Type) -> Result<Compiled, String> {
    let mut binder = Binder { scope: vec![("self", Some(node)), ("oldSelf", Some(node))], uses_old_self: false };
    let (program, shape) = binder.bind(&parser::parse(source)?)?;
    let fits = match &program {
        Expr::Literal(Literal::Str(_)) => result == Type::String,
        Expr::Literal(Literal::Bool(_)) | Expr::Logic { .. } => result == Type::Boolean,
        Expr::Literal(_) | Expr::Literals(_) | Expr::List(_) | Expr::Map(_) => false,
        _ => shape.and_then(|shape| shape.kind).is_none_or(|kind| kind == result),
    };
    if !fits {
        return Err(format!("must evaluate to a {}", shape::type_name(Some(result))));
    }
    Ok(Compiled { program, uses_old_self: binder.uses_old_self })
}

/// The schema of a value, or of an optional's content, if it is known.
type Shape<'n> = Option<&'n Schema>;
type Bound<'n> = Result<(Expr, Shape<'n>), String>;

struct Binder<'s, 'n> {
    scope: Vec<(&'s str, Shape<'n>)>,
    uses_old_self: bool,
}

impl<'s, 'n> Binder<'s, 'n> {
    fn bind(&mut self, node: &Node<'s>) -> Bound<'n> {
        let access = |is_optional: &bool| if *is_optional { Access::Optional } else { Access::Required };
        if let Some(name) = self.free_name(node) {
            let known = TYPES.into_iter().find(|known| *known == name);
            return Ok((
                Expr::Literal(Literal::Type(known.ok_or_else(|| format!("unknown variable '{name}'"))?)),
                None,
            ));
        }
        match (&node.form, &node.operands[..]) {
            (Form::Name(name), _) => self.variable(name),
            (Form::Select { field, is_optional }, [target]) => self.select(target, field, access(is_optional)),
            (Form::Index { is_optional }, [target, index]) => self.index(target, index, access(is_optional)),
            (Form::Function("has"), [Node { form: Form::Select { field, .. }, operands, .. }]) => {
                self.select(&operands[0], field, Access::Presence).map(|(test, _)| (test, None))
            }
            (Form::Function("has"), _) => Err("has() takes one field selection, such as has(self.name)".into()),
            (Form::Method(name), [receiver, arguments @ ..]) => match self.free_name(receiver) {
                Some(space) if !TYPES.contains(&&*space) => self.call(&format!("{space}.{name}"), false, arguments),
                _ => self.method(name, &node.operands),
            },
            (Form::Operator(symbol), operands) if !matches!(*symbol, "&&" | "||") => self.call(symbol, false, operands),
            (Form::Function(name), operands) => self.call(name, false, operands),
            _ => self.compound(node).map(|compound| (compound, None)),
        }
    }

    fn each(&mut self, nodes: &[Node<'s>]) -> Result<Vec<Expr>, String> {
        let mut bound = Vec::with_capacity(nodes.len());
        for node in nodes {
            bound.push(self.bind(node)?.0);
        }
        Ok(bound)
    }

    /// A dotted name that does not start with a variable.
    fn free_name(&self, node: &Node<'s>) -> Option<String> {
        match node.form {
            Form::Name(name) if self.scope.iter().all(|(known, _)| *known != name) => Some(name.into()),
            Form::Select { field, .. } => Some(self.free_name(node.operands.first()?)? + "." + field),
            _ => None,
        }
    }

    fn variable(&mut self, name: &str) -> Bound<'n> {
        let position = self.scope.iter().rposition(|(known, _)| *known == name).ok_or("unknown variable")?;
        self.uses_old_self |= position == OLD_SELF;
        Ok((Expr::Variable(position), self.scope[position].1))
    }

    fn select(&mut self, target: &Node<'s>, field: &str, access: Access) -> Bound<'n> {
        let (target, shape) = self.bind(target)?;
        let member = |shape| {
            shape::member(shape, &shape::property_name(shape, field))
                .ok_or_else(|| format!("undefined field '{field}'"))
        };
        let shape = shape.map(member).transpose()?;
        Ok((Expr::Lookup(Box::new([target, Expr::Literal(Literal::Str(field.into()))]), access), shape))
    }

    fn index(&mut self, target: &Node<'s>, index: &Node<'s>, access: Access) -> Bound<'n> {
        let (target, shape) = self.bind(target)?;
        Ok((Expr::Lookup(Box::new([target, self.bind(index)?.0]), access), shape.and_then(shape::element)))
    }

    fn compound(&mut self, node: &Node<'s>) -> Result<Expr, String> {
        let literal = |node: &Node| if let Form::Literal(literal) = &node.form { Some(literal.clone()) } else { None };
        let mut operands = self.each(&node.operands)?.into_iter();
        let mut next = || operands.next().ok_or("an operand is missing");
        Ok(match &node.form {
            Form::Literal(literal) => Expr::Literal(literal.clone()),
            Form::Conditional => Expr::Conditional(Box::new([next()?, next()?, next()?])),
            Form::List(marks) => match node.operands.iter().map(literal).collect() {
                Some(literals) if !marks.contains(&true) => Expr::Literals(literals),
                _ => Expr::List(operands.zip(marks.iter().copied()).collect()),
            },
            Form::Map(marks) => {
                Expr::Map(marks.iter().map(|mark| Ok((next()?, next()?, *mark))).collect::<Result<_, String>>()?)
            }
            form => Expr::Logic { decisive: *form == Form::Operator("||"), terms: operands.collect() },
        })
    }

    fn method(&mut self, name: &str, operands: &[Node<'s>]) -> Bound<'n> {
        let (fold, variables) = match (name, operands.len() - 1) {
            ("all", count @ (2 | 3)) => (Fold::All, count - 1),
            ("exists", count @ (2 | 3)) => (Fold::Exists, count - 1),
            ("exists_one" | "existsOne", count @ (2 | 3)) => (Fold::ExistsOne, count - 1),
            ("filter", 2) => (Fold::Filter, 1),
            ("map", 2 | 3) => (Fold::List, 1),
            ("sortBy", 2) => (Fold::SortBy, 1),
            ("transformList", 3 | 4) => (Fold::List, 2),
            ("transformMap", 3 | 4) => (Fold::Map, 2),
            ("transformMapEntry", 3 | 4) => (Fold::MapEntries, 2),
            ("or" | "orValue", 1) | ("optMap" | "optFlatMap", 2) => return self.on_optional(name, operands),
            _ => return self.call(name, true, operands),
        };
        self.comprehension(fold, &operands[0], &operands[1..=variables], &operands[variables + 1..])
    }

    fn declare(&mut self, variable: &Node<'s>, shape: Shape<'n>) -> Result<(), String> {
        let Form::Name(name) = variable.form else { return Err("a macro's variable must be a simple name".into()) };
        self.scope.push((name, shape));
        Ok(())
    }

    fn on_optional(&mut self, name: &str, operands: &[Node<'s>]) -> Bound<'n> {
        let (optional, shape) = self.bind(&operands[0])?;
        let [_, variable, body] = operands else {
            let operands = Box::new([optional, self.bind(&operands[1])?.0]);
            return Ok((Expr::Fallback { operands, unwraps: name == "orValue" }, shape));
        };
        self.declare(variable, shape)?;
        let (body, shape) = self.bind(body)?;
        self.scope.pop();
        Ok((Expr::MapOptional { operands: Box::new([optional, body]), wraps: name == "optMap" }, shape))
    }

    fn comprehension(&mut self, fold: Fold, range: &Node<'s>, variables: &[Node<'s>], rest: &[Node<'s>]) -> Bound<'n> {
        let (range, shape) = self.bind(range)?;
        let outer = self.scope.len();
        match variables {
            [key, value] if key.form == value.form => return Err("a macro's two variables must differ".into()),
            [key, value] => self.declare(key, None).and(self.declare(value, shape.and_then(shape::element)))?,
            _ => self.declare(&variables[0], shape.and_then(|shape| shape.items.as_deref()))?,
        }
        let mut rest = self.each(rest)?;
        self.scope.truncate(outer);
        let body = rest.pop().ok_or("a macro's body is missing")?;
        let whole = Comprehension { fold, range, has_two_variables: variables.len() == 2, filter: rest.pop(), body };
        let keeps_items = matches!(fold, Fold::Filter | Fold::SortBy);
        Ok((Expr::Comprehension(Box::new(whole)), shape.filter(|shape| keeps_items && shape.items.is_some())))
    }

    fn call(&mut self, name: &str, is_method: bool, operands: &[Node<'s>]) -> Bound<'n> {
        let function = library::find(name, is_method, operands.len())?;
        if let ("value", [optional]) = (name, operands) {
            return self.bind(optional).map(|(optional, shape)| (Expr::Call(function, vec![optional], None), shape));
        }
        self.each(operands).and_then(|arguments| check_constants(function, arguments)).map(|call| (call, None))
    }
}

fn check_constants(function: Function, arguments: Vec<Expr>) -> Result<Expr, String> {
    let mut regex = None;
    match (function.name, &arguments[..]) {
        (_, [_, Expr::Literal(Literal::Str(source)), ..]) if function.takes_regex => {
            let compiled = pattern::Pattern::shared(source);
            regex = Some(compiled.map_err(|why| format!("invalid regular expression {source:?}: {why}"))?);
        }
        ("duration" | "timestamp", [Expr::Literal(literal)]) => {
            library::call(&function, &[Val::from(literal)], None, &Budget::default())
                .map_err(|error| error.to_string())?;
        }
        (name, [_, Expr::Literal(Literal::Str(zone))]) if name.starts_with("get") => {
            library::time_zone(zone).map_err(|error| error.to_string())?;
        }
        _ => {}
    }
    Ok(Expr::Call(function, arguments, regex))
}
