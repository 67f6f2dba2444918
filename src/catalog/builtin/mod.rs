//! The kinds that kube-apiserver has built in.

pub mod messages;
