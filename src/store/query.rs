//! What a list or a watch is after.

use super::KeyScope;
use crate::codec::Form;
use crate::object::Selector;

#[derive(Clone)]
pub struct Query {
    pub key_scope: KeyScope,
    /// Applies to objects in `form`.
    pub selector: Selector,
    pub form: Form,
}
