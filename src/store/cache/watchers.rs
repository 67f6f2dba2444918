//! Who wants a change: watchers by their range of keys, and then by the values of one requirement of their selector.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use bytes::Bytes;

use super::inbox::{End, Inbox};
use crate::object::Object;
use crate::store::filter_hint::{FieldOfVersion, Probe, Requirement};
use crate::store::reader::Transition;

pub struct Watcher {
    pub inbox: Arc<Inbox>,
    /// The start of its range, which is a directory or one key.
    scope: Bytes,
    required: Arc<[Requirement]>,
    /// Which of `required` it is found by.
    indexed: Option<usize>,
}

/// By address, so that one can leave without a search.
type Set = HashMap<usize, Arc<Watcher>>;
type ByValue = HashMap<String, Set>;

#[derive(Default)]
struct Scope {
    plain: Set,
    by_label: HashMap<String, ByValue>,
    by_field: HashMap<FieldOfVersion, ByValue>,
}

#[derive(Default)]
pub struct Watchers(HashMap<Bytes, Scope>);

fn address(watcher: &Arc<Watcher>) -> usize {
    Arc::as_ptr(watcher).addr()
}

impl Watchers {
    pub fn add(&mut self, inbox: Arc<Inbox>, start: Bytes, required: Arc<[Requirement]>) -> Arc<Watcher> {
        let scope = self.0.entry(start.clone()).or_default();
        // A value that many watchers require, such as their application's name, tells them apart least.
        let indexed = (0..required.len()).min_by_key(|&index| scope.crowd_at(&required[index]));
        let watcher = Arc::new(Watcher { inbox, scope: start, required, indexed });
        scope.edit_sets_of(&watcher, |set| drop(set.insert(address(&watcher), watcher.clone())));
        watcher
    }

    pub fn remove(&mut self, watcher: &Arc<Watcher>) {
        let Some(scope) = self.0.get_mut(&watcher.scope) else { return };
        scope.edit_sets_of(watcher, |set| drop(set.remove(&address(watcher))));
        if scope.plain.is_empty() && scope.by_label.is_empty() && scope.by_field.is_empty() {
            self.0.remove(&watcher.scope);
        }
    }

    /// Visits each watcher that may want this change, once.
    pub fn interested(&self, key: &[u8], transition: &Transition, mut visit: impl FnMut(&Arc<Inbox>)) {
        if self.0.is_empty() {
            return;
        }
        let sides = || [&transition.before, &transition.after].into_iter().flatten().map(|side| side.as_ref().ok());
        let ends = (1..=key.len()).filter(|&end| end == key.len() || key[end - 1] == b'/');
        for scope in ends.filter_map(|end| self.0.get(&key[..end])) {
            scope.plain.values().for_each(|watcher| visit(&watcher.inbox));
            for watcher in scope.candidates(sides()) {
                if watcher.required.len() == 1 || sides().any(|side| side.is_none_or(|it| watcher.may_want(it))) {
                    visit(&watcher.inbox);
                }
            }
        }
    }

    pub fn end(self, end: &End) {
        for scope in self.0.values() {
            scope.indexed_sets().chain([&scope.plain]).flat_map(Set::values).for_each(|watcher| watcher.inbox.end(end));
        }
    }
}

impl Watcher {
    fn may_want(&self, object: &Object) -> bool {
        self.required.iter().all(|requirement| requirement.may_hold(object))
    }
}

impl Scope {
    /// The most watchers that are found by one of these values.
    fn crowd_at(&self, requirement: &Requirement) -> usize {
        let sets = match &requirement.probe {
            Probe::Label(key) => self.by_label.get(key),
            Probe::Field(field) => self.by_field.get(field),
        };
        requirement.values.iter().filter_map(|value| sets?.get(value)).map(Set::len).max().unwrap_or(0)
    }

    fn edit_sets_of(&mut self, watcher: &Watcher, edit: impl Fn(&mut Set)) {
        match watcher.indexed.map(|index| &watcher.required[index]) {
            None => edit(&mut self.plain),
            Some(Requirement { probe: Probe::Label(key), values }) => edit_sets(&mut self.by_label, key, values, edit),
            Some(Requirement { probe: Probe::Field(field), values }) => {
                edit_sets(&mut self.by_field, field, values, edit)
            }
        }
    }

    fn indexed_sets(&self) -> impl Iterator<Item = &Set> {
        self.by_label.values().chain(self.by_field.values()).flat_map(ByValue::values)
    }

    /// Those whom the index finds for any of the sides, each once. A side that cannot be read concerns all.
    fn candidates<'o>(&self, sides: impl Iterator<Item = Option<&'o Object>>) -> Vec<&Arc<Watcher>> {
        let mut sets = Vec::new();
        for side in sides {
            let Some(object) = side else {
                sets.extend(self.indexed_sets());
                continue;
            };
            if !self.by_label.is_empty() {
                sets.extend(object.labels().filter_map(|(key, value)| self.by_label.get(key)?.get(value)));
            }
            for (field, by_value) in &self.by_field {
                match field.read(object) {
                    Some(value) => sets.extend(by_value.get(&*value)),
                    None => sets.extend(by_value.values()),
                }
            }
        }
        sets.sort_unstable_by_key(|set| std::ptr::from_ref(*set));
        sets.dedup_by_key(|set| std::ptr::from_ref(*set));
        let mut found = Vec::from_iter(sets.iter().flat_map(|set| set.values()));
        if sets.len() > 1 {
            found.sort_unstable_by_key(|watcher| address(watcher));
            found.dedup_by_key(|watcher| address(watcher));
        }
        found
    }
}

/// Leaves no empty set behind.
fn edit_sets<K: Clone + Eq + Hash>(
    index: &mut HashMap<K, ByValue>,
    key: &K,
    values: &[String],
    edit: impl Fn(&mut Set),
) {
    let sets = index.entry(key.clone()).or_default();
    for value in values {
        let set = sets.entry(value.clone()).or_default();
        edit(set);
        if set.is_empty() {
            sets.remove(value);
        }
    }
    if sets.is_empty() {
        index.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Revision;
    use crate::object::Selector;
    use crate::object::selector::Field;

    fn object(app: &str, shard: &str) -> Object {
        let labels = format!(r#"{{"app":"{app}","shard":"{shard}"}}"#);
        Object::new(&format!(r#"{{"apiVersion":"v1","metadata":{{"labels":{labels},"name":"{shard}"}}}}"#), None)
    }

    #[test]
    fn a_change_visits_those_who_select_it_once_and_looks_at_few_others() {
        let selectors = [
            ("app=a,shard=sN", ""),
            ("shard in (sN,tN)", ""),
            ("app in (a,b),shard in (tN,sN)", ""),
            ("app=a", "metadata.name=sN"),
        ];
        for (labels, fields) in selectors {
            let (mut watchers, mut all) = (Watchers::default(), Vec::new());
            for index in 0..500 {
                let [labels, fields] = [labels, fields].map(|text| text.replace('N', &index.to_string()));
                let selector = Selector::parse(&labels, &fields, |_| Ok(Field::Name)).unwrap();
                let inbox = Inbox::new(Revision(1), Revision(1), Default::default());
                all.push((watchers.add(inbox, "/a/".into(), Requirement::all_of(&selector, "v1", true)), selector));
            }
            for (before, after) in [(("a", "x"), ("a", "y")), (("a", "s7"), ("a", "t7")), (("c", "s0"), ("a", "s1"))] {
                let (before, after) = (object(before.0, before.1), object(after.0, after.1));
                assert!(watchers.0[&b"/a/"[..]].candidates([Some(&before), Some(&after)].into_iter()).len() <= 3);
                let selecting =
                    all.iter().filter(|(_, selector)| selector.matches(&before) || selector.matches(&after));
                let mut expected = Vec::from_iter(selecting.map(|(watcher, _)| Arc::as_ptr(&watcher.inbox)));
                let (transition, mut visited) =
                    (Transition::new(Revision(2), Some(Ok(before)), Some(Ok(after))), Vec::new());
                watchers.interested(b"/a/x", &transition, |inbox| visited.push(Arc::as_ptr(inbox)));
                visited.sort();
                expected.sort();
                assert_eq!(visited, expected, "{labels} {fields}");
            }
            all.iter().for_each(|(watcher, _)| watchers.remove(watcher));
            assert!(watchers.0.is_empty());
        }
    }
}
