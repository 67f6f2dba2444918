//! Who owns whom, as far as the watches have told. It may lag, so it says only where to look, never what to delete.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::node::{NAMESPACES, Node, Uid};
use crate::object::CRDS;

#[derive(Default)]
pub struct Graph {
    nodes: HashMap<Uid, Node>,
    by_resource: HashMap<Arc<str>, HashSet<Uid>>,
    /// By the owner's UID, whether or not that is among the nodes.
    dependents: HashMap<String, HashSet<Uid>>,
    /// The namespaces and the CRDs that are being deleted, by resource and name.
    emptying: HashMap<&'static str, HashMap<String, Uid>>,
}

impl Graph {
    pub fn get(&self, uid: &str) -> Option<&Node> {
        self.nodes.get(uid)
    }

    pub fn dependents(&self, owner: &str) -> impl Iterator<Item = (&Uid, &Node)> {
        self.dependents.get(owner).into_iter().flatten().filter_map(|uid| self.nodes.get_key_value(uid))
    }

    pub fn being_emptied(&self, resource: &str, name: &str) -> Option<&Uid> {
        self.emptying.get(resource)?.get(name)
    }

    /// Whether each of its owners has been seen, and means to keep it.
    pub fn is_held(&self, node: &Node) -> bool {
        node.owners.iter().all(|reference| {
            self.get(&reference.uid).is_some_and(|owner| {
                let is_in_reach = owner.namespace.is_empty() || owner.namespace == node.namespace;
                reference.names(owner) && is_in_reach && !owner.waits_for_dependents()
            })
        })
    }

    /// Whether a foreground deletion of `uid` waits for `owner`, directly or by way of others.
    pub fn waits_for(&self, uid: &str, owner: &str) -> bool {
        let (mut next, mut seen) = (vec![owner], HashSet::new());
        while let Some(waiting) = next.pop() {
            if waiting == uid {
                return true;
            }
            let node = self.get(waiting).filter(|node| node.waits_for_dependents() && seen.insert(waiting));
            next.extend(node.iter().flat_map(|it| &it.owners).filter(|it| it.is_blocked()).map(|it| it.uid.as_str()));
        }
        false
    }

    /// Like the two that follow, it gives the objects that need a look now.
    pub fn put(&mut self, uid: Uid, node: Node) -> Vec<Uid> {
        if self.nodes.get(&uid) == Some(&node) {
            return Vec::new();
        }
        let mut due = self.unlink(&uid).map(|(_, due)| due).unwrap_or_default();
        due.extend((node.is_terminating || !node.owners.is_empty()).then(|| uid.clone()));
        if node.waits_for_dependents() {
            due.extend(self.dependents(&uid).map(|(uid, _)| uid.clone()));
        }
        for owner in &node.owners {
            self.dependents.entry(owner.uid.clone()).or_default().insert(uid.clone());
        }
        if let Some(holder) = [NAMESPACES, CRDS].into_iter().find(|it| node.is_terminating && **it == *node.resource) {
            self.emptying.entry(holder).or_default().insert(node.name.clone(), uid.clone());
        }
        self.by_resource.entry(node.resource.clone()).or_default().insert(uid.clone());
        self.nodes.insert(uid, node);
        due
    }

    pub fn remove(&mut self, uid: &str) -> Vec<Uid> {
        let Some((node, mut due)) = self.unlink(uid) else { return Vec::new() };
        due.extend(self.dependents(uid).map(|(uid, _)| uid.clone()));
        due.extend(self.being_emptied(NAMESPACES, &node.namespace).cloned());
        due.extend(self.being_emptied(CRDS, &node.resource).cloned());
        due
    }

    /// Removes the resource's other objects.
    pub fn retain(&mut self, resource: &str, kept: &HashSet<Uid>) -> Vec<Uid> {
        let gone: Vec<_> = self.by_resource.get(resource).into_iter().flat_map(|all| all - kept).collect();
        gone.iter().flat_map(|uid| self.remove(uid)).collect()
    }

    /// With the owners that may have been waiting for it.
    fn unlink(&mut self, uid: &str) -> Option<(Node, Vec<Uid>)> {
        let node = self.nodes.remove(uid)?;
        for owner in &node.owners {
            if self.dependents.get_mut(&owner.uid).is_some_and(|all| all.remove(uid) && all.is_empty()) {
                self.dependents.remove(&owner.uid);
            }
        }
        if self.by_resource.get_mut(&node.resource).is_some_and(|all| all.remove(uid) && all.is_empty()) {
            self.by_resource.remove(&node.resource);
        }
        if self.being_emptied(&node.resource, &node.name).is_some_and(|it| **it == *uid) {
            self.emptying.get_mut(&*node.resource)?.remove(&node.name);
        }
        let owners = node.owners.iter().filter_map(|owner| self.nodes.get_key_value(&*owner.uid));
        let waiting = owners.filter(|(_, owner)| owner.is_terminating).map(|(uid, _)| uid.clone()).collect();
        Some((node, waiting))
    }
}
