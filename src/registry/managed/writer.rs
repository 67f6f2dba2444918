//! One write, as field management sees it.

use jiff::Timestamp;

use crate::registry::ResourceHandler;
use crate::registry::subresource::Facet;

/// One manager's write, through one facet.
pub struct Writer<'a> {
    pub endpoint: &'a ResourceHandler,
    pub facet: Facet<'a>,
    pub manager: &'a str,
    pub now: Timestamp,
}
