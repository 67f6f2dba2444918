//! Reads a Conversion document, and refuses moves that could not be undone.

use super::{Conversion, EACH_ITEM, End, Move};
use crate::catalog::config_reader::Field;
use crate::object::{GroupResource, name};

const MAX_STEPS: usize = 32;

impl Conversion {
    /// `None` if it has a fault, which is noted.
    pub fn read(root: &Field) -> Option<Self> {
        root.expect_members(&["apiVersion", "kind", "metadata", "from", "to", "moves"]);
        root.get("metadata").expect_members(&["name"]);
        let (from, to) = (read_end(&root.get("from")), read_end(&root.get("to")));
        let items = root.get("moves").items();
        let moves: Vec<Option<Move>> = items.iter().map(read_move).collect();
        let mut is_sound = true;
        for (index, (item, later)) in items.iter().zip(&moves).enumerate() {
            for (at, earlier) in moves[..index].iter().enumerate() {
                if let Some((end, why)) = earlier.as_ref().zip(later.as_ref()).and_then(clash) {
                    item.get(end).fault(format!("{why} of moves[{at}], so the two could not be undone"));
                    is_sound = false;
                }
            }
        }
        if from.is_some() && from == to {
            root.get("to").fault("must differ from `from`");
            return None;
        }
        let moves: Vec<Move> = moves.into_iter().collect::<Option<_>>().filter(|_| is_sound)?;
        Some(Self { from: from?, to: to?, exchanges: in_order(moves.clone()), moves })
    }
}

fn read_end(end: &Field) -> Option<End> {
    end.required().expect_members(&["resource", "version"]);
    if !end.is_given() {
        return None;
    }
    let resource = end.get("resource").required().name(name::check_dns_subdomain);
    let version = end.get("version").required().name(name::check_dns_label);
    Some(End { resource: GroupResource::parse(resource?), version: version?.to_owned() })
}

fn read_move(item: &Field) -> Option<Move> {
    item.expect_members(&["from", "to"]);
    let [from, to] = ["from", "to"].map(|end| item.get(end).required().parsed(parse_path));
    let (from, to) = (from?, to?);
    let why = if from == to {
        "is the same as `from`; a field that stays needs no move"
    } else if overlap(&from, &to) {
        "must neither lie within `from` nor hold it"
    } else if list_of(&from) != list_of(&to) {
        "must be in the same list item as `from`, or in none if that is in none"
    } else {
        return Some(Move { from, to });
    };
    item.get("to").fault(why);
    None
}

fn parse_path(text: &str) -> Result<Vec<String>, String> {
    let mut steps = Vec::new();
    for part in text.strip_prefix('.').unwrap_or(text).split('.') {
        let member = part.strip_suffix(EACH_ITEM).unwrap_or(part);
        if member.is_empty() || member.contains(['[', ']', '*']) {
            return Err(format!("{text:?} is not a path such as spec.size or spec.ports[].name"));
        }
        steps.push(member.to_owned());
        steps.extend((member != part).then(|| EACH_ITEM.to_owned()));
    }
    match &steps[..] {
        [first, ..] if ["apiVersion", "kind", "metadata"].contains(&first.as_str()) => {
            Err(format!("{first} is the same in every version, and takes no part in moves"))
        }
        [.., last] if last == EACH_ITEM => Err(format!("{text:?} must end in a field's name")),
        _ if steps.len() > MAX_STEPS => Err(format!("may have at most {MAX_STEPS} steps")),
        _ => Ok(steps),
    }
}

/// The path of the innermost list that this one leads into.
fn list_of(path: &[String]) -> &[String] {
    &path[..path.iter().rposition(|step| step == EACH_ITEM).unwrap_or_default()]
}

fn overlap(one: &[String], other: &[String]) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

/// The end of `later` that is at fault. One move may fill the very place that another leaves.
fn clash((earlier, later): (&Move, &Move)) -> Option<(&'static str, &'static str)> {
    let nested = |one: &[String], other: &[String]| one != other && overlap(one, other);
    [
        (overlap(&later.from, &earlier.from), "from", "overlaps the source"),
        (overlap(&later.to, &earlier.to), "to", "overlaps the target"),
        (nested(&later.from, &earlier.to), "from", "overlaps the target"),
        (nested(&later.to, &earlier.from), "to", "overlaps the source"),
    ]
    .into_iter()
    .find_map(|(clashes, end, why)| clashes.then_some((end, why)))
}

/// A place is left before it is filled. Of a ring of moves, the others make the last one.
fn in_order(mut moves: Vec<Move>) -> Vec<Move> {
    let mut ordered = Vec::new();
    while !moves.is_empty() {
        match moves.iter().position(|it| moves.iter().all(|other| other.from != it.to)) {
            Some(index) => ordered.push(moves.remove(index)),
            None => drop(moves.pop()),
        }
    }
    ordered
}
