//! CEL's grammar. The tree's height is bounded, so whatever walks it may recurse.

use super::lexer::{self, Literal, Token};

const MAX_SOURCE_BYTES: usize = 100_000;
const MAX_HEIGHT: usize = 250;
const MAX_NESTING: usize = 100;
/// From the loosest to the tightest.
const PRECEDENCE: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">=", "in"], &["+", "-"], &["*", "/", "%"]];

pub struct Node<'s> {
    pub form: Form<'s>,
    /// A method's receiver comes first. A map's keys and values alternate.
    pub operands: Vec<Node<'s>>,
    height: usize,
}

#[derive(PartialEq)]
pub enum Form<'s> {
    Literal(Literal),
    Name(&'s str),
    Select {
        field: &'s str,
        is_optional: bool,
    },
    Index {
        is_optional: bool,
    },
    Function(&'s str),
    Method(&'s str),
    Operator(&'static str),
    Conditional,
    /// For each entry, whether it is marked with `?`.
    List(Vec<bool>),
    Map(Vec<bool>),
}

type Parsed<'s> = Result<Node<'s>, String>;

pub fn parse(source: &str) -> Parsed<'_> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("the expression is longer than {MAX_SOURCE_BYTES} bytes"));
    }
    let mut parser = Parser { token: Token::End, from_token: source, rest: source, nesting: 0 };
    parser.whole().map_err(|why| {
        let position = source[..source.len() - parser.from_token.len()].chars().count() + 1;
        format!("syntax error at character {position}: {why}")
    })
}

fn node<'s>(form: Form<'s>, operands: Vec<Node<'s>>) -> Parsed<'s> {
    let height = operands.iter().map(|operand| operand.height + 1).max().unwrap_or(0);
    if height > MAX_HEIGHT {
        return Err(format!("more than {MAX_HEIGHT} operations are chained"));
    }
    Ok(Node { form, operands, height })
}

struct Parser<'s> {
    token: Token<'s>,
    from_token: &'s str,
    rest: &'s str,
    nesting: usize,
}

impl<'s> Parser<'s> {
    fn whole(&mut self) -> Parsed<'s> {
        self.advance()?;
        let tree = self.expression()?;
        if self.token == Token::End { Ok(tree) } else { Err("expected an operator".into()) }
    }

    fn advance(&mut self) -> Result<Token<'s>, String> {
        lexer::skip_blanks(&mut self.rest);
        self.from_token = self.rest;
        Ok(std::mem::replace(&mut self.token, lexer::next(&mut self.rest)?))
    }

    fn take(&mut self, symbol: &'static str) -> Result<bool, String> {
        if self.token == Token::Symbol(symbol) { self.advance().map(|_| true) } else { Ok(false) }
    }

    fn expect(&mut self, symbol: &'static str) -> Result<(), String> {
        if self.take(symbol)? { Ok(()) } else { Err(format!("expected '{symbol}'")) }
    }

    fn expression(&mut self) -> Parsed<'s> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(format!("the expression is nested more than {MAX_NESTING} levels deep"));
        }
        let mut tree = self.binary(0)?;
        if self.take("?")? {
            let consequent = self.binary(0)?;
            self.expect(":")?;
            tree = node(Form::Conditional, vec![tree, consequent, self.expression()?])?;
        }
        self.nesting -= 1;
        Ok(tree)
    }

    fn binary(&mut self, loosest: usize) -> Parsed<'s> {
        let mut left = self.unary()?;
        while let Token::Symbol(symbol) = self.token
            && let Some(level) = PRECEDENCE.iter().position(|symbols| symbols.contains(&symbol))
            && level >= loosest
        {
            self.advance()?;
            let mut operands = vec![left, self.binary(level + 1)?];
            while matches!(symbol, "&&" | "||") && self.take(symbol)? {
                operands.push(self.binary(level + 1)?);
            }
            left = node(Form::Operator(symbol), operands)?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed<'s> {
        let mut prefixes = Vec::new();
        while let Token::Symbol(symbol @ ("!" | "-")) = self.token {
            prefixes.push(symbol);
            self.advance()?;
        }
        let start = match self.token {
            Token::Magnitude(magnitude) => {
                let sign = if prefixes.pop_if(|symbol| *symbol == "-").is_some() { -1 } else { 1 };
                let value = i64::try_from(sign * i128::from(magnitude)).map_err(|_| "the number is out of range")?;
                self.advance()?;
                node(Form::Literal(Literal::Int(value)), Vec::new())
            }
            _ => self.primary(),
        };
        let operand = self.members(start?)?;
        prefixes.into_iter().rev().try_fold(operand, |operand, symbol| node(Form::Operator(symbol), vec![operand]))
    }

    fn members(&mut self, mut tree: Node<'s>) -> Parsed<'s> {
        loop {
            let (form, operands) = if self.take(".")? {
                let is_optional = self.take("?")?;
                let Token::Word(field) = self.token else { return Err("expected a field's name".into()) };
                self.advance()?;
                match !is_optional && self.take("(")? {
                    true => (Form::Method(field), self.arguments(vec![tree])?),
                    false => (Form::Select { field, is_optional }, vec![tree]),
                }
            } else if self.take("[")? {
                let index = (Form::Index { is_optional: self.take("?")? }, vec![tree, self.expression()?]);
                self.expect("]")?;
                index
            } else {
                return Ok(tree);
            };
            tree = node(form, operands)?;
        }
    }

    fn arguments(&mut self, mut operands: Vec<Node<'s>>) -> Result<Vec<Node<'s>>, String> {
        if !self.take(")")? {
            operands.push(self.expression()?);
            while self.take(",")? {
                operands.push(self.expression()?);
            }
            self.expect(")")?;
        }
        Ok(operands)
    }

    fn primary(&mut self) -> Parsed<'s> {
        // A leading dot names the outermost scope.
        self.take(".")?;
        let position = self.from_token;
        let form = match self.advance()? {
            Token::Literal(literal) => Form::Literal(literal),
            Token::Word("null") => Form::Literal(Literal::Null),
            Token::Word(word @ ("true" | "false")) => Form::Literal(Literal::Bool(word == "true")),
            Token::Word(name) if self.take("(")? => return node(Form::Function(name), self.arguments(Vec::new())?),
            Token::Word(name) => Form::Name(name),
            Token::Symbol("(") => return self.expression().and_then(|inner| self.expect(")").map(|()| inner)),
            Token::Symbol("[") => return self.collection("]"),
            Token::Symbol("{") => return self.collection("}"),
            _ => {
                self.from_token = position;
                return Err("expected a value".into());
            }
        };
        node(form, Vec::new())
    }

    fn collection(&mut self, closer: &'static str) -> Parsed<'s> {
        let is_map = closer == "}";
        let (mut marks, mut operands) = (Vec::new(), Vec::new());
        while !self.take(closer)? {
            marks.push(self.take("?")?);
            operands.push(self.expression()?);
            if is_map {
                self.expect(":")?;
                operands.push(self.expression()?);
            }
            if !self.take(",")? {
                self.expect(closer)?;
                break;
            }
        }
        node(if is_map { Form::Map(marks) } else { Form::List(marks) }, operands)
    }
}
