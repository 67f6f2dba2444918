//! Follows steps through JSON text, at a cost that is at most linear in its length.

use std::cmp::Ordering;

use super::segment::JsonPathSegment;
use crate::object::json::scan;

/// How many times over a search may read its text.
const MAX_PASSES: usize = 64;
/// What it costs to hold a value, and to take a step, counted as bytes read.
const OVERHEAD: usize = 8;
/// Leaves a long path room on a short text.
const BASE_ALLOWANCE: usize = 64 << 10;

enum Failure {
    /// A step does not fit its value, which spoils the whole search.
    Misfit,
    TooCostly,
}

type Found<'a> = Result<Vec<&'a str>, Failure>;

struct Search {
    allowance: usize,
}

pub fn first<'a>(mut steps: &'a [JsonPathSegment], mut value: &'a str) -> Option<&'a str> {
    let mut search = Search::of(value);
    // Most paths are only names, and need no list of values.
    while let [JsonPathSegment::Member(name), rest @ ..] = steps {
        search.spend(value.len()).ok()?;
        (value, steps) = (scan::at(value, &[name])?, rest);
    }
    if steps.is_empty() { Some(value) } else { search.follow(steps, &[value]).ok()?.first().copied() }
}

pub fn all<'a>(steps: &'a [JsonPathSegment], value: &'a str) -> Option<Vec<&'a str>> {
    Search::of(value).follow(steps, &[value]).ok()
}

impl Search {
    fn of(value: &str) -> Self {
        Self { allowance: value.len().saturating_mul(MAX_PASSES).saturating_add(BASE_ALLOWANCE) }
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Failure> {
        self.allowance = self.allowance.checked_sub(bytes + OVERHEAD).ok_or(Failure::TooCostly)?;
        Ok(())
    }

    fn follow<'a>(&mut self, steps: &'a [JsonPathSegment], start: &[&'a str]) -> Found<'a> {
        self.spend(start.len() * OVERHEAD)?;
        steps.iter().try_fold(start.to_vec(), |values, step| self.take(step, &values))
    }

    fn take<'a>(&mut self, step: &'a JsonPathSegment, values: &[&'a str]) -> Found<'a> {
        self.spend(0)?;
        let mut found = Vec::new();
        if let JsonPathSegment::Union(branches) = step {
            for branch in branches {
                found.extend(self.follow(branch, values)?);
            }
            return Ok(found);
        }
        for &value in values {
            self.spend(value.len())?;
            let before = found.len();
            match step {
                JsonPathSegment::Member(name) => found.extend(scan::at(value, &[name])),
                JsonPathSegment::Children => found.extend(children(value)),
                JsonPathSegment::Descendants => self.descend(value, &mut found)?,
                JsonPathSegment::Index(_) | JsonPathSegment::Slice { .. } if value == "null" => {}
                JsonPathSegment::Index(index) => {
                    let items = items(value)?;
                    found.push(*items.get(position(*index, items.len())?).ok_or(Failure::Misfit)?);
                }
                JsonPathSegment::Slice { start, end, stride } => {
                    let items = items(value)?;
                    let end = end.map_or(Ok(items.len()), |end| position(end, items.len()))?;
                    let range = position(*start, items.len())?..end;
                    // Kubernetes skips the remaining values too.
                    if range.start == range.end {
                        break;
                    }
                    let stride = usize::try_from(*stride).ok().filter(|&stride| stride > 0).ok_or(Failure::Misfit)?;
                    found.extend(items.get(range).ok_or(Failure::Misfit)?.iter().step_by(stride));
                }
                JsonPathSegment::Exists(path) => {
                    for item in items(value)? {
                        match self.follow(path, &[item]) {
                            Err(Failure::TooCostly) => return Err(Failure::TooCostly),
                            Ok(inner) if inner.is_empty() => {}
                            // Kubernetes takes a misfit for a find.
                            Ok(_) | Err(Failure::Misfit) => found.push(item),
                        }
                    }
                }
                JsonPathSegment::Compare { left, operator, right } => {
                    for item in items(value)? {
                        if let Some(left) = self.operand(left, item)?
                            && let Some(right) = self.operand(right, item)?
                            && holds(left, operator, right).ok_or(Failure::Misfit)?
                        {
                            found.push(item);
                        }
                    }
                }
                JsonPathSegment::Literal(text) => {
                    self.spend(text.len())?;
                    found.push(text);
                }
                JsonPathSegment::Word | JsonPathSegment::Union(_) => return Err(Failure::Misfit),
            }
            self.spend((found.len() - before) * OVERHEAD)?;
        }
        Ok(found)
    }

    /// Every value that holds others, parents first.
    fn descend<'a>(&mut self, root: &'a str, found: &mut Vec<&'a str>) -> Result<(), Failure> {
        let mut pending = vec![root];
        while let Some(value) = pending.pop() {
            self.spend(value.len())?;
            let before = pending.len();
            pending.extend(children(value));
            pending[before..].reverse();
            if pending.len() > before {
                found.push(value);
            }
        }
        Ok(())
    }

    fn operand<'a>(&mut self, path: &'a [JsonPathSegment], item: &'a str) -> Result<Option<&'a str>, Failure> {
        match self.follow(path, &[item])?[..] {
            [] => Ok(None),
            [value] => Ok(Some(value)),
            _ => Err(Failure::Misfit),
        }
    }
}

fn children(value: &str) -> impl Iterator<Item = &str> {
    let ranges = scan::members(value, 0).map(|member| member.value).chain(scan::items(value, 0));
    ranges.filter_map(|range| value.get(range))
}

fn items(value: &str) -> Found<'_> {
    if value.starts_with('[') { Ok(children(value).collect()) } else { Err(Failure::Misfit) }
}

/// A negative index counts from the end.
fn position(index: i64, length: usize) -> Result<usize, Failure> {
    let distance = usize::try_from(index.unsigned_abs()).map_err(|_| Failure::Misfit)?;
    if index < 0 { length.checked_sub(distance).ok_or(Failure::Misfit) } else { Ok(distance) }
}

/// `None` where the two cannot be compared: Go does not even compare an integer with a real number.
fn holds(left: &str, operator: &str, right: &str) -> Option<bool> {
    let order = if let (Some(left), Some(right)) = (scan::string(left), scan::string(right)) {
        left.cmp(&right)
    } else if let (Ok(left), Ok(right)) = (left.parse::<bool>(), right.parse::<bool>()) {
        matches!(operator, "==" | "!=").then(|| left.cmp(&right))?
    } else {
        match (left.parse::<i64>(), right.parse::<i64>()) {
            (Ok(left), Ok(right)) => left.cmp(&right),
            (Err(_), Err(_)) => left.parse::<f64>().ok()?.partial_cmp(&right.parse().ok()?)?,
            _ => return None,
        }
    };
    Some(match operator {
        "==" => order == Ordering::Equal,
        "!=" => order != Ordering::Equal,
        "<" => order == Ordering::Less,
        "<=" => order != Ordering::Greater,
        ">" => order == Ordering::Greater,
        ">=" => order != Ordering::Less,
        _ => return None,
    })
}
