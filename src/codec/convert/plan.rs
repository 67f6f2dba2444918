//! The way from one version to another.
//!
//! The versions of all cohabitants are linked into a tree. So there is one way between any two, and its reverse is
//! the way back.

use std::sync::Arc;

use super::{autoscaler, crd_versions};
use crate::catalog::Resource;
use crate::catalog::conversions::{Conversion, End};
use crate::codec::Form;
use crate::codec::webhook::Caller;
use crate::object::json::Map;

type Reshape = fn(&mut Map);

/// The built-in versions that differ in more than their name: each with another, and the ways there and back.
const RESHAPED: [([&str; 2], [Reshape; 2]); 2] = [
    (["apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"], [crd_versions::to_stored, crd_versions::to_served]),
    (["autoscaling/v1", "autoscaling/v2"], [autoscaler::to_v2, autoscaler::to_v1]),
];

#[derive(Clone, Debug)]
pub enum ConversionStep {
    Forward(Arc<Conversion>),
    Backward(Arc<Conversion>),
    Reshape(Reshape),
    Call { webhook: Arc<Caller>, from: Form, to: Form },
}

#[derive(Debug)]
enum Link {
    Relabel,
    Moves(Arc<Conversion>),
    Reshapes([Reshape; 2]),
    Webhook(Arc<Caller>),
}

#[derive(Debug)]
pub struct Plans {
    forms: Vec<Form>,
    /// Each joins two of `forms`.
    links: Vec<(usize, usize, Link)>,
}

impl Plans {
    pub fn new(storage: &Form, cohabitants: &[Arc<Resource>], conversions: &[Arc<Conversion>]) -> Self {
        let stored = storage.resource();
        let resources = || [stored].into_iter().chain(cohabitants.iter().filter(|other| other.name != stored.name));
        let forms = resources().flat_map(Form::all_of).collect();
        let mut plans = Self { forms, links: Vec::new() };
        let hub_of = |resource: &Arc<Resource>| match resource.name == stored.name {
            true => Some(storage.clone()),
            false => Form::new(resource, &resource.storage_version),
        };
        let hubs: Vec<Form> = resources().filter_map(hub_of).collect();

        // What is declared comes first. Relabelling joins only what is still apart.
        for hub in &hubs {
            if let Some(webhook) = Caller::of(hub.resource()).map(Arc::new) {
                Form::all_of(hub.resource()).for_each(|form| plans.join(&form, hub, Link::Webhook(webhook.clone())));
            }
        }
        for (ends, ways) in RESHAPED {
            if let [Some(one), Some(other)] =
                ends.map(|end| Form::among(resources().filter(|it| it.is_built_in()), end))
            {
                plans.join(&one, &other, Link::Reshapes(ways));
            }
        }
        let form_at = |end: &End| Form::new(resources().find(|it| it.name == end.resource)?, &end.version);
        for conversion in conversions {
            if let Some((from, to)) = form_at(&conversion.from).zip(form_at(&conversion.to)) {
                plans.join(&from, &to, Link::Moves(conversion.clone()));
            }
        }
        for hub in &hubs {
            Form::all_of(hub.resource()).for_each(|form| plans.join(&form, hub, Link::Relabel));
        }
        hubs.iter().for_each(|hub| plans.join(hub, storage, Link::Relabel));
        plans
    }

    /// Empty if no field moves and no webhook has a say.
    pub fn between(&self, from: &Form, to: &Form) -> Vec<ConversionStep> {
        let ends = self.index_of(from).zip(self.index_of(to));
        ends.and_then(|(from, to)| self.steps(from, to, from)).unwrap_or_default()
    }

    /// Whether Conversions and webhooks lead all the way, so that no two versions are assumed to have the same shape.
    pub fn is_declared(&self, from: &Form, to: &Form) -> bool {
        self.index_of(from).zip(self.index_of(to)).is_some_and(|(from, to)| self.leads(from, to, from))
    }

    fn leads(&self, from: usize, to: usize, came_from: usize) -> bool {
        let declared = self.links.iter().filter(|(_, _, link)| !matches!(link, Link::Relabel));
        let mut ways = declared.flat_map(|&(one, other, _)| [(one, other), (other, one)]);
        from == to || ways.any(|(near, next)| near == from && next != came_from && self.leads(next, to, from))
    }

    fn index_of(&self, form: &Form) -> Option<usize> {
        self.forms.iter().position(|known| known.is(form))
    }

    fn join(&mut self, one: &Form, other: &Form, link: Link) {
        if let Some((one, other)) = self.index_of(one).zip(self.index_of(other))
            && self.steps(one, other, one).is_none()
        {
            self.links.push((one, other, link));
        }
    }

    /// `None` if no links lead there without going back to `came_from`.
    fn steps(&self, from: usize, to: usize, came_from: usize) -> Option<Vec<ConversionStep>> {
        if from == to {
            return Some(Vec::new());
        }
        self.links.iter().find_map(|&(one, other, ref link)| {
            let next = [(one, other), (other, one)].into_iter().find(|&(near, _)| near == from)?.1;
            let mut steps = (next != came_from).then(|| self.steps(next, to, from))??;
            match (link, steps.first_mut()) {
                (Link::Relabel, _) => {}
                (Link::Reshapes(ways), _) => steps.insert(0, ConversionStep::Reshape(ways[usize::from(from != one)])),
                (Link::Moves(moves), _) if from == one => steps.insert(0, ConversionStep::Forward(moves.clone())),
                (Link::Moves(moves), _) => steps.insert(0, ConversionStep::Backward(moves.clone())),
                // A webhook goes from any of its versions to any other in one call.
                (Link::Webhook(webhook), Some(ConversionStep::Call { webhook: same, from: start, .. }))
                    if Arc::ptr_eq(webhook, same) =>
                {
                    *start = self.forms[from].clone();
                }
                (Link::Webhook(webhook), _) => {
                    let (from, to) = (self.forms[from].clone(), self.forms[next].clone());
                    steps.insert(0, ConversionStep::Call { webhook: webhook.clone(), from, to });
                }
            }
            Some(steps)
        })
    }
}
