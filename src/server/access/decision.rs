//! What a request needs of the policy: its verb, and whatever else it could do by the way.

use std::fmt::Display;

use crate::catalog::Scope;
use crate::config::server::{Identity, Permission, Policy, Reach, Verb};
use crate::config::{CONFIG_MAPS, Snapshot};
use crate::object::status::excerpt;
use crate::object::{GroupResource, Reason, Status};
use crate::server::call::Call;
use crate::server::target::{Change, ObjectName, Target};

const MAX_SHOWN_BYTES: usize = 253;

pub struct Authorizer<'a> {
    pub snapshot: &'a Snapshot,
    pub policy: &'a Policy,
    pub identity: &'a Identity,
    /// Whether the request, or a proposal since, has set a TTL other than zero.
    pub sets_ttl: bool,
}

pub fn denial(identity: &Identity, what: impl Display) -> Status {
    match identity.is_anonymous() {
        true => Status::new(Reason::Unauthorized, format_args!("a caller without an identity may not {what}")),
        false => Status::new(Reason::Forbidden, format_args!("{} may not {what}", identity.name())),
    }
}

impl Authorizer<'_> {
    pub fn check_server(&self, verb: Verb) -> Result<(), Status> {
        let wanted = Permission { verb, group: "", plural: "", subresource: "", namespace: "" };
        match self.policy.allows(self.identity, &wanted) {
            true => Ok(()),
            false if verb == Verb::Etcd => Err(denial(
                self.identity,
                "use etcd's API; that takes a rule with the verb etcd, which * does not imply",
            )),
            false => Err(denial(self.identity, verb.as_str())),
        }
    }

    /// A resource that cohabits is checked under each name whose objects it may be.
    pub fn check(&self, verb: Verb, target: &Target) -> Result<(), Status> {
        let (plural, group) = target.resource.split_once('.').unwrap_or((&target.resource, ""));
        self.check_as(verb, target, group, plural)?;
        for list in &self.snapshot.rules.cohabitation {
            let Some(at) = list.value.iter().position(|it| it.plural == plural && it.group == group) else { continue };
            // All earlier names, since the first that exists holds the objects, and a CRD can come at any moment.
            let holder = self.snapshot.route(&list.value[at]).ok().map(|route| route.stored_as.value);
            for GroupResource { group, plural } in list.value[..at].iter().chain(holder.as_ref().map(|it| &it.name)) {
                self.check_as(verb, target, group, plural)
                    .map_err(because("the resource asked for cohabits with it"))?;
            }
        }
        Ok(())
    }

    /// The target of a Create, with what its handler will take from the object. Strangers are not worth the decoding.
    pub fn settled(&self, call: &Call, target: &Target) -> Option<Target> {
        if call.verb() != Verb::Create || !self.policy.knows(self.identity) {
            return None;
        }
        let scope = self.snapshot.catalog.get(&GroupResource::parse(&target.resource))?.scope;
        let ObjectName { namespace, name } = (scope == Scope::Namespaced).then(|| call.name_in_object())??.clone();
        Some(Target { namespace, name, ..target.clone() })
    }

    fn check_as(&self, verb: Verb, target: &Target, group: &str, plural: &str) -> Result<(), Status> {
        let Target { namespace, subresource, .. } = target;
        let need_on = |verb, subresource| {
            let wanted = Permission { verb, group, plural, subresource, namespace };
            if self.policy.allows(self.identity, &wanted) { Ok(()) } else { Err(self.refusal(&wanted, target)) }
        };
        let need = |verb| need_on(verb, subresource.as_str());
        need(verb)?;
        if self.sets_ttl && matches!(verb, Verb::Update | Verb::Patch) {
            need_on(Verb::Delete, "").map_err(because("a `ttl` removes the object"))?;
        }
        if subresource.is_empty() && (target.allow_create || target.change == Change::Apply) {
            need(Verb::Create).map_err(because("`apply` and `allow_create` can create"))?;
        }
        if target.remove_unreadable {
            need(Verb::RemoveUnreadable)?;
        }
        if target.return_items {
            need(Verb::List).map_err(because("`return_items` reads the objects"))?;
        }
        match why_it_defines(verb, target, group, plural) {
            Some(why) => self.check_server(Verb::Define).map_err(because(why)),
            None => Ok(()),
        }
    }

    fn refusal(&self, wanted: &Permission, target: &Target) -> Status {
        let shown = |text: &str| excerpt(text, MAX_SHOWN_BYTES);
        let resource = GroupResource::new(&shown(wanted.group), &shown(wanted.plural));
        let slash = if wanted.subresource.is_empty() { "" } else { "/" };
        let place = match (wanted.verb, wanted.namespace) {
            (verb, namespace) if namespace.is_empty() || verb.reach() != Reach::Namespace => "cluster-wide".to_owned(),
            (_, namespace) => format!("in the namespace {:?}", shown(namespace)),
        };
        let named = if wanted.plural.is_empty() { "every resource".to_owned() } else { resource.to_string() };
        let what = format!("{} {named}{slash}{} {place}", wanted.verb.as_str(), shown(wanted.subresource));
        denial(self.identity, what).about(&resource.group, &resource.plural, &shown(&target.name))
    }
}

fn because(why: &str) -> impl FnOnce(Status) -> Status {
    move |denial| denial.with(|it| it.message = format!("{}; {why}", it.message))
}

/// Some writes decide which keys a name stands for, and so can reach objects that no rule names.
fn why_it_defines(verb: Verb, target: &Target, group: &str, plural: &str) -> Option<&'static str> {
    let is_write = matches!(
        verb,
        Verb::Create | Verb::Update | Verb::Patch | Verb::Delete | Verb::DeleteCollection | Verb::Undelete
    );
    let Target { namespace, name, subresource, prefix, resource_prefix, .. } = target;
    match (group, plural) {
        _ if !prefix.is_empty() || !resource_prefix.is_empty() => Some("a prefix chooses keys"),
        _ if !is_write || !subresource.is_empty() => None,
        ("apiextensions.k8s.io", "customresourcedefinitions") => Some("a CRD chooses keys and webhooks"),
        ("", "configmaps")
            if matches!(namespace.as_str(), "" | "kube-system")
                && (name.is_empty() || CONFIG_MAPS.contains(&&**name)) =>
        {
            Some("stowage's own ConfigMaps in kube-system choose keys")
        }
        _ => None,
    }
}
