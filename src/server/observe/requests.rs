//! The metrics of calls. Every label is a constant, or a name from the configuration or the catalog.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, RwLock};
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::backend::{Latencies, latencies};
use crate::config::Snapshot;
use crate::control::Control;
use crate::object::GroupResource;
use crate::server::methods::{Api, Method};

/// By number.
pub const CODES: [&str; 17] = [
    "OK",
    "Canceled",
    "Unknown",
    "InvalidArgument",
    "DeadlineExceeded",
    "NotFound",
    "AlreadyExists",
    "PermissionDenied",
    "ResourceExhausted",
    "FailedPrecondition",
    "Aborted",
    "OutOfRange",
    "Unimplemented",
    "Internal",
    "Unavailable",
    "DataLoss",
    "Unauthenticated",
];
/// In place of `DeadlineExceeded`, where time ran out while the server waited for the caller.
pub const CALLER_TIMEOUT: &str = "CallerTimeout";

/// Both are empty if a call names no resource of the catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct Subject {
    pub resource: Arc<str>,
    pub cluster: Arc<str>,
}

impl Subject {
    pub fn of(snapshot: &Snapshot, resource: &str) -> Option<Self> {
        let name = GroupResource::parse(resource);
        // Routing would search the catalog for the nearest name.
        snapshot.catalog.get(&name)?;
        let route = snapshot.route(&name).ok()?;
        Some(Self { resource: name.to_string().into(), cluster: route.cluster.value.name.as_str().into() })
    }

    fn by_verb(&self, verb: &'static str) -> ByVerb {
        ByVerb { verb, resource: self.resource.clone(), cluster: self.cluster.clone() }
    }

    fn by_code(&self, verb: &'static str, code: &'static str) -> ByCode {
        ByCode { verb, resource: self.resource.clone(), cluster: self.cluster.clone(), code }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ByVerb {
    verb: &'static str,
    resource: Arc<str>,
    cluster: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ByCode {
    verb: &'static str,
    resource: Arc<str>,
    cluster: Arc<str>,
    code: &'static str,
}

type ByResource = HashMap<Arc<str>, Subject>;

pub struct Requests {
    pub(super) since: SystemTime,
    apis: Vec<&'static Api>,
    control: Arc<Control>,
    ended: Family<ByCode, Counter>,
    latencies: Latencies<ByVerb>,
    in_flight: Family<[(&'static str, &'static str); 1], Gauge>,
    watchers: Family<Subject, Gauge>,
    /// For one snapshot.
    subjects: RwLock<(Weak<Snapshot>, ByResource)>,
    /// Those that may have series, so that the series can go when the resource does.
    seen: Mutex<HashSet<Subject>>,
}

/// One in a gauge, until it is dropped.
pub struct Counted(Gauge);

impl Counted {
    fn within(gauge: Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Requests {
    pub fn new(control: Arc<Control>, apis: Vec<&'static Api>) -> Arc<Self> {
        let in_flight = Family::<_, Gauge>::default();
        for verb in apis.iter().flat_map(|api| api.metric_verbs()).filter(|verb| !verb.ends_with("watch")) {
            in_flight.get_or_create(&[("verb", verb)]).set(0);
        }
        Arc::new(Self {
            since: SystemTime::now(),
            apis,
            control,
            ended: Family::default(),
            latencies: latencies(),
            in_flight,
            watchers: Family::default(),
            subjects: RwLock::default(),
            seen: Mutex::default(),
        })
    }

    pub(super) fn subject(&self, resource: &str) -> Subject {
        let snapshot = self.control.snapshot();
        let is_current = |known: &Weak<Snapshot>| known.as_ptr() == Arc::as_ptr(&snapshot);
        if let (known, subjects) = &*self.subjects.read()
            && is_current(known)
            && let Some(subject) = subjects.get(resource)
        {
            return subject.clone();
        }
        let Some(subject) = Subject::of(&snapshot, resource) else { return Subject::default() };
        self.seen.lock().insert(subject.clone());
        let mut subjects = self.subjects.write();
        if !is_current(&subjects.0) {
            *subjects = (Arc::downgrade(&snapshot), HashMap::new());
            self.forget_departed(&snapshot);
        }
        subjects.1.insert(subject.resource.clone(), subject.clone());
        subject
    }

    /// Or a server whose CRDs come and go would grow for ever.
    fn forget_departed(&self, snapshot: &Snapshot) {
        let is_gone = |subject: &Subject| snapshot.catalog.get(&GroupResource::parse(&subject.resource)).is_none();
        for subject in self.seen.lock().extract_if(is_gone) {
            self.watchers.remove(&subject);
            for verb in self.apis.iter().flat_map(|api| api.metric_verbs()) {
                self.latencies.remove(&subject.by_verb(verb));
                for code in CODES.into_iter().chain([CALLER_TIMEOUT]) {
                    self.ended.remove(&subject.by_code(verb, code));
                }
            }
        }
    }

    pub(super) fn begin(&self, verb: &'static str) -> Counted {
        Counted::within(self.in_flight.get_or_create_owned(&[("verb", verb)]))
    }

    pub fn begin_watch(&self, resource: &str) -> Counted {
        Counted::within(self.watchers.get_or_create_owned(&self.subject(resource)))
    }

    pub(super) fn end(&self, method: &Method, subject: &Subject, code: &'static str, duration: Duration) {
        self.ended.get_or_create(&subject.by_code(method.metric_verb, code)).inc();
        if !method.is_endless {
            self.latencies.get_or_create(&subject.by_verb(method.metric_verb)).observe(duration.as_secs_f64());
        }
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        self.forget_departed(&self.control.snapshot());
        registry.register("requests", "Calls that have ended", self.ended.clone());
        registry.register(
            "request_duration_seconds",
            "The time of calls, without their waits for the caller",
            self.latencies.clone(),
        );
        registry.register("requests_in_flight", "Calls under way, but for watches", self.in_flight.clone());
        registry.register("watchers", "Open watches", self.watchers.clone());
    }
}
