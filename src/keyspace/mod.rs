//! A keyspace is the keys under one prefix, kept in one cluster and moved as a whole. It knows names and bytes, and no
//! objects. The configuration only says where it should be; its records say where it is.

mod batches;
mod binding;
mod cluster;
mod data_dir;
mod epoch;
mod error;
mod fenced_watch;
mod follower;
mod forget;
mod handle;
mod import;
mod keyspaces;
mod kube_apiserver;
mod leaving;
mod location;
mod moves;
mod origins;
mod placement;
mod pool;
mod reconcile;
mod records;
mod spelling;
mod status;
mod table;

pub use binding::{Binding, SeenFence};
pub use cluster::{OpenCluster, Record, RecordError, Records};
pub use data_dir::check_data_dir;
pub use error::Error;
pub use fenced_watch::watch;
pub use forget::{Forgotten, forget};
pub use handle::{Caller, Keyspace, WriteCheck};
pub use import::{Import, Imported, imported_offset};
pub use keyspaces::{FreezeGuard, Keyspaces};
pub use leaving::{Leaving, StayingCluster, plan_leaving};
pub use moves::{Carried, Consent, MoveRequest, MoveStep, Report, Reports, Transcoder, Transcoders};
pub use placement::Settlement;
pub use pool::{Access, Pool};
pub use records::{Directory, Location};
pub use status::{OldCopy, PlacementState, PlacementStatus};
pub use table::{KeyspaceSpec, KubeApiserverUse, LeaseState, PrefixTable, Specs};
