//! Runs a program.

use std::collections::HashMap;

use regex::Regex;

use super::budget::{Budget, Error, Result};
use super::library;
use super::program::{Access, Comprehension, Expr, Fold, Function};
use super::value::{List, Table, Val};
use crate::schema::pattern;

const STEPS_PER_COMPILED_REGEX: usize = 20_000;
const MAX_KEPT_REGEXES: usize = 8;

/// One serves all the rules of an object, so its stacks are allocated once.
#[derive(Default)]
pub struct Machine<'a> {
    pub budget: Budget,
    variables: Vec<Val<'a>>,
    arguments: Vec<Val<'a>>,
    /// Regular expressions that were not constants.
    regexes: HashMap<String, Regex>,
}

/// What a comprehension has gathered so far.
#[derive(Default)]
struct Gathered<'a> {
    verdict: Verdict,
    matches: usize,
    items: Vec<Val<'a>>,
    sort_keys: Vec<Val<'a>>,
    table: Option<Table<'a>>,
}

/// `&&`, `||`, `all` and `exists` overlook an error if another term decides the answer.
#[derive(Default)]
struct Verdict {
    is_decided: bool,
    error: Option<Error>,
}

impl Verdict {
    fn note(&mut self, term: Result<Val>, decisive: bool) -> Result<()> {
        match term.and_then(|term| term.as_bool()) {
            Ok(term) => self.is_decided = term == decisive,
            Err(Error::Exhausted) => return Err(Error::Exhausted),
            Err(error) => self.error = self.error.take().or(Some(error)),
        }
        Ok(())
    }

    fn finish<'a>(self, decisive: bool) -> Result<Val<'a>> {
        self.error.filter(|_| !self.is_decided).map_or(Ok(Val::Bool(self.is_decided == decisive)), Err)
    }
}

impl<'a> Machine<'a> {
    pub fn run(&mut self, program: &'a Expr, this: Val<'a>, old: Val<'a>) -> Result<Val<'a>> {
        self.variables.clear();
        self.variables.extend([this, old]);
        self.eval(program)
    }

    fn eval(&mut self, expr: &'a Expr) -> Result<Val<'a>> {
        match expr {
            Expr::Literal(literal) => Ok(Val::from(literal)),
            Expr::Literals(literals) => Ok(Val::List(List::Literals(literals))),
            Expr::Variable(position) => Ok(self.variables[*position].clone()),
            Expr::Lookup(operands, access) => self.lookup(operands, *access),
            Expr::List(entries) => self.list(entries),
            Expr::Map(entries) => self.map(entries),
            Expr::Logic { decisive, terms } => self.logic(*decisive, terms),
            Expr::Conditional(parts) => {
                self.test(&parts[0]).and_then(|holds| self.eval(&parts[if holds { 1 } else { 2 }]))
            }
            Expr::Fallback { operands, unwraps } => self.fallback(operands, *unwraps),
            Expr::MapOptional { operands, wraps } => self.map_optional(operands, *wraps),
            Expr::Call(function, arguments, regex) => {
                let base = self.arguments.len();
                let result = self.call(function, arguments, regex.as_deref().and_then(pattern::Pattern::regex));
                self.arguments.truncate(base);
                result
            }
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
        }
    }

    fn test(&mut self, expr: &'a Expr) -> Result<bool> {
        self.budget.spend(1)?;
        self.eval(expr)?.as_bool()
    }

    /// An optional target makes the rest of the chain optional.
    fn lookup(&mut self, [target, key]: &'a [Expr; 2], access: Access) -> Result<Val<'a>> {
        self.budget.spend(1)?;
        let (target, is_optional) = match self.eval(target)? {
            optional @ Val::Optional(_) => (optional.into_optional()?, true),
            target => (Some(target), access == Access::Optional),
        };
        let key = self.eval(key)?;
        let found = match (&target, &key) {
            (Some(Val::Map(map)), _) => map.get(&key, &self.budget)?,
            (Some(Val::List(list)), _) => {
                let index = usize::try_from(library::as_index(&key)?).ok().filter(|index| *index < list.size());
                index.map(|index| list.get(index, &self.budget)).transpose()?
            }
            (None, _) | (_, Val::Str(_)) => None,
            _ => return Err(Error::NoOverload),
        };
        match found {
            _ if access == Access::Presence => Ok(Val::Bool(found.is_some())),
            _ if is_optional => Ok(Val::optional(found)),
            Some(found) => Ok(found),
            None => {
                let problem = if let Some(Val::List(_)) = target { "index out of bounds" } else { "no such key" };
                Err(Error::about(problem, &library::to_text(&key)?))
            }
        }
    }

    fn entry(&mut self, expr: &'a Expr, is_optional: bool) -> Result<Option<Val<'a>>> {
        self.budget.spend(1)?;
        if is_optional { self.eval(expr)?.into_optional() } else { self.eval(expr).map(Some) }
    }

    fn list(&mut self, entries: &'a [(Expr, bool)]) -> Result<Val<'a>> {
        let mut items = Vec::with_capacity(entries.len());
        for (item, is_optional) in entries {
            items.extend(self.entry(item, *is_optional)?);
        }
        Ok(Val::list(items))
    }

    fn map(&mut self, entries: &'a [(Expr, Expr, bool)]) -> Result<Val<'a>> {
        self.budget.spend(4)?;
        let mut table = Table::default();
        for (key, value, is_optional) in entries {
            if let (key, Some(value)) = (self.eval(key)?, self.entry(value, *is_optional)?) {
                table.insert(key, value, &self.budget)?;
            }
        }
        Ok(table.into_map())
    }

    fn logic(&mut self, decisive: bool, terms: &'a [Expr]) -> Result<Val<'a>> {
        let mut verdict = Verdict::default();
        for term in terms {
            self.budget.spend(1)?;
            verdict.note(self.eval(term), decisive)?;
            if verdict.is_decided {
                break;
            }
        }
        verdict.finish(decisive)
    }

    fn fallback(&mut self, [optional, fallback]: &'a [Expr; 2], unwraps: bool) -> Result<Val<'a>> {
        match self.entry(optional, true)? {
            Some(content) if unwraps => Ok(content),
            None => self.eval(fallback),
            content => Ok(Val::optional(content)),
        }
    }

    fn map_optional(&mut self, [optional, body]: &'a [Expr; 2], wraps: bool) -> Result<Val<'a>> {
        let Some(content) = self.entry(optional, true)? else { return Ok(Val::Optional(None)) };
        self.variables.push(content);
        let result = self.eval(body);
        self.variables.pop();
        if wraps { Ok(Val::optional(Some(result?))) } else { result }
    }

    fn call(&mut self, function: &Function, arguments: &'a [Expr], constant: Option<&Regex>) -> Result<Val<'a>> {
        let base = self.arguments.len();
        for argument in arguments {
            let value = self.eval(argument)?;
            self.arguments.push(value);
        }
        let arguments = &self.arguments[base..];
        let regex = match arguments {
            [_, Val::Str(source), ..] if constant.is_none() && function.takes_regex => {
                if !self.regexes.contains_key(&**source) {
                    self.budget.spend(STEPS_PER_COMPILED_REGEX + source.len())?;
                    if self.regexes.len() == MAX_KEPT_REGEXES {
                        self.regexes.clear();
                    }
                    self.regexes.insert(source.to_string(), pattern::compile(source).map_err(Error::Other)?);
                }
                self.regexes.get(&**source)
            }
            _ => constant,
        };
        library::call(function, arguments, regex, &self.budget)
    }

    fn comprehension(&mut self, whole: &'a Comprehension) -> Result<Val<'a>> {
        self.budget.spend(1)?;
        let mut gathered = Gathered::default();
        match self.eval(&whole.range)? {
            Val::List(list) => {
                for index in 0..list.size() {
                    let item = list.get(index, &self.budget)?;
                    let pair = if whole.has_two_variables { (Val::count(index), item) } else { (item, Val::Null) };
                    if self.iterate(whole, pair, &mut gathered)? {
                        break;
                    }
                }
            }
            Val::Map(map) => {
                let entries: Vec<_> = map.entries(&self.budget).collect::<Result<_>>()?;
                for entry in entries {
                    if self.iterate(whole, entry, &mut gathered)? {
                        break;
                    }
                }
            }
            _ => return Err(Error::NoOverload),
        }
        match whole.fold {
            Fold::All | Fold::Exists => gathered.verdict.finish(whole.fold == Fold::Exists),
            Fold::ExistsOne => Ok(Val::Bool(gathered.matches == 1)),
            Fold::Filter | Fold::List => Ok(Val::list(gathered.items)),
            Fold::Map | Fold::MapEntries => Ok(gathered.table.unwrap_or_default().into_map()),
            Fold::SortBy => library::sort_by(&gathered.items, &gathered.sort_keys, &self.budget),
        }
    }

    /// Whether the answer is decided.
    fn iterate(&mut self, whole: &'a Comprehension, pair: (Val<'a>, Val<'a>), into: &mut Gathered<'a>) -> Result<bool> {
        let outer = self.variables.len();
        self.variables.push(pair.0.clone());
        self.variables.extend(whole.has_two_variables.then_some(pair.1));
        let is_wanted = whole.filter.as_ref().map_or(Ok(true), |filter| self.test(filter));
        let result = (is_wanted == Ok(true)).then(|| self.eval(&whole.body));
        self.variables.truncate(outer);
        match result {
            Some(result) => into.add(whole.fold, pair.0, result, &self.budget).map(|()| into.verdict.is_decided),
            None => is_wanted,
        }
    }
}

impl<'a> Gathered<'a> {
    fn add(&mut self, fold: Fold, subject: Val<'a>, result: Result<Val<'a>>, budget: &Budget) -> Result<()> {
        match fold {
            Fold::All | Fold::Exists => self.verdict.note(result, fold == Fold::Exists)?,
            Fold::ExistsOne => self.matches += usize::from(result?.as_bool()?),
            Fold::Filter => self.items.extend(result?.as_bool()?.then_some(subject)),
            Fold::List => self.items.push(result?),
            Fold::SortBy => {
                self.sort_keys.push(result?);
                self.items.push(subject);
            }
            Fold::Map => _ = self.table.get_or_insert_default().insert(subject, result?, budget)?,
            Fold::MapEntries => {
                let Val::Map(map) = result? else { return Err(Error::NoOverload) };
                for entry in map.entries(budget) {
                    let (key, value) = entry?;
                    if !self.table.get_or_insert_default().insert(key, value, budget)? {
                        return Err("insert failed: the key already exists".into());
                    }
                }
            }
        }
        Ok(())
    }
}
