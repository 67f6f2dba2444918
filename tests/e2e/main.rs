//! Drives the `stowage` binary as its users do. One test binary, because each costs a link.
//! See docs/internals/testing.md.

#[path = "../support/mod.rs"]
pub mod support;

mod access;
mod admission;
mod allowances;
mod apply;
mod architecture;
mod builtin;
mod cache;
mod cel;
mod cli;
mod cohabitation;
mod compaction;
mod config;
mod conformance;
mod conversion;
mod damage;
mod differential;
mod discovery;
mod documents;
mod durability;
mod encryption;
mod errors;
mod flags;
mod full_etcd;
mod interop;
mod keys;
mod kube_apiserver;
mod lifecycles;
mod limits;
mod lists;
mod mappings;
mod moves;
mod openapi;
mod operations;
mod outages;
mod placement;
mod process;
mod python_server;
mod read_only;
mod readme;
mod registrations;
mod reload;
mod rewrite;
mod routing;
mod schemas;
mod serializers;
mod stored_crds;
mod tls;
mod ttl;
mod updates;
mod views;
mod watch_extras;
mod watches;
mod webhooks;
