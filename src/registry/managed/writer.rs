//! One write, as field management sees it.

use jiff::Timestamp;

use crate::registry::ResourceHandler;
use crate::registry::subresource::Subresource;

/// One manager's write, through one subresource.
pub struct Writer<'a> {
    pub endpoint: &'a ResourceHandler,
    pub subresource: Subresource<'a>,
    pub manager: &'a str,
    pub now: Timestamp,
}
