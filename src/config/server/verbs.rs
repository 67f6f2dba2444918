//! The verbs that a policy can allow.

/// What a verb acts on, and so what a rule must cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// A resource in the request's namespace, or in all if it has none.
    Namespace,
    /// A resource in all namespaces.
    Resource,
    /// More than any one resource.
    Server,
}

macro_rules! verbs {
    ($($verb:ident $name:literal $reach:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Verb {
            $($verb,)*
        }

        impl Verb {
            pub const ALL: &[Self] = &[$(Self::$verb,)*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$verb => $name,)*
                }
            }

            pub fn reach(self) -> Reach {
                match self {
                    $(Self::$verb => Reach::$reach,)*
                }
            }
        }
    };
}

verbs! {
    Get "get" Namespace,
    List "list" Namespace,
    Watch "watch" Namespace,
    Create "create" Namespace,
    Update "update" Namespace,
    Patch "patch" Namespace,
    Delete "delete" Namespace,
    DeleteCollection "deletecollection" Namespace,
    RemoveUnreadable "remove-unreadable" Namespace,
    Undelete "undelete" Namespace,
    Stats "stats" Resource,
    Bookmark "bookmark" Resource,
    Explain "explain" Resource,
    Register "register" Resource,
    Rewrite "rewrite" Resource,
    Move "move" Resource,
    Discover "discover" Server,
    ListBackends "list-backends" Server,
    Define "define" Server,
    Top "top" Server,
    Compact "compact" Server,
    Backup "backup" Server,
    Etcd "etcd" Server,
}
