//! What both ends of a connection need.

pub mod coalesce;
pub mod tls;
