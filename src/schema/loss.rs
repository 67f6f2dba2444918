//! Tells whether one schema prunes a field that another keeps. It mirrors `prune`.

use super::path::Path;
use super::prune::RESOURCE_MEMBERS;
use super::{Additional, Schema, Type};

/// What pruning leaves of a value.
#[derive(Clone, Copy)]
enum Kept<'s> {
    Nothing,
    /// The value, but no member of an object in it.
    NoMembers,
    Declared {
        schema: &'s Schema,
        preserves_unknown: bool,
    },
    Everything,
}

/// The path of a field that `other` keeps and `own` prunes, with `*` for any name. Without a schema nothing is pruned.
pub fn first_loss(own: Option<&Schema>, other: Option<&Schema>) -> Option<String> {
    let [own, other] = [own, other].map(|schema| schema.map_or(Kept::Everything, Kept::by));
    loss(own, other, &Path::Root)
}

impl Schema {
    /// Whether it keeps only fields that it names, at every level.
    pub fn names_every_field(&self) -> bool {
        !self.preserves_unknown
            && matches!(self.additional, Additional::Unspecified)
            && self.properties.values().all(|it| it.names_every_field())
            && self.items.as_deref().is_none_or(Self::names_every_field)
    }
}

fn loss(own: Kept, other: Kept, path: &Path) -> Option<String> {
    match (own, other) {
        (Kept::Everything, _) | (_, Kept::Nothing) => return None,
        (Kept::Nothing, _) | (Kept::NoMembers, Kept::Everything) => return Some(path.dotted()),
        (_, Kept::NoMembers) => return None,
        (Kept::Declared { schema: own, .. }, Kept::Declared { schema: other, .. }) => {
            if other.nullable && !own.nullable {
                return Some(format!("{} when it is null", path.dotted()));
            }
        }
        (Kept::Declared { .. }, Kept::Everything) | (Kept::NoMembers, Kept::Declared { .. }) => {}
    }
    // A value of another type than the declared one is invalid, so nothing in it counts.
    let typed = other.schema().or(own.schema())?;
    let may_be = |kind| !typed.int_or_string && typed.kind.is_none_or(|declared| declared == kind);
    let [of_other, of_own] =
        [other, own].map(|kept| kept.schema().into_iter().flat_map(|it| it.properties.keys().map(String::as_str)));
    let implicit = RESOURCE_MEMBERS.into_iter().filter(|_| typed.is_resource);
    let mut names = of_other.chain(implicit).chain(["*"]).chain(of_own).filter(|_| may_be(Type::Object));
    names
        .find_map(|name| loss(own.member(name), other.member(name), &Path::Member(path, name)))
        .or_else(|| may_be(Type::Array).then(|| loss(own.items(), other.items(), &Path::Index(path, 0))).flatten())
}

impl<'s> Kept<'s> {
    fn by(schema: &'s Schema) -> Self {
        Self::Declared { schema, preserves_unknown: schema.preserves_unknown }
    }

    fn schema(self) -> Option<&'s Schema> {
        if let Self::Declared { schema, .. } = self { Some(schema) } else { None }
    }

    fn member(self, name: &str) -> Self {
        match self {
            Self::Everything => self,
            Self::Nothing | Self::NoMembers => Self::Nothing,
            Self::Declared { schema, .. } if schema.is_resource && RESOURCE_MEMBERS.contains(&name) => Self::Everything,
            Self::Declared { schema, preserves_unknown } => match (schema.member(name), &schema.additional) {
                (Some(member), _) => Self::by(member),
                (None, Additional::Allowed | Additional::Forbidden) => Self::NoMembers,
                (None, _) if preserves_unknown => Self::Everything,
                (None, _) => Self::Nothing,
            },
        }
    }

    fn items(self) -> Self {
        let Self::Declared { schema, preserves_unknown } = self else { return self };
        match &schema.items {
            Some(schema) => Self::Declared { schema, preserves_unknown: preserves_unknown || schema.preserves_unknown },
            None if preserves_unknown => Self::Everything,
            None => Self::NoMembers,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_loss_is_found_exactly_where_pruning_drops_a_field() {
        let object = |members: Value| json!({"type": "object", "properties": members});
        let list = |items: &Value| json!({"type": "array", "items": items});
        let map = |values: &Value| json!({"type": "object", "additionalProperties": values});
        let with = |schema: &Value, keyword: &str| {
            let mut schema = schema.clone();
            schema[keyword] = true.into();
            schema
        };
        let open = |schema: &Value| with(schema, "x-kubernetes-preserve-unknown-fields");
        let text = json!({"type": "string"});
        let (a, ab) = (object(json!({"a": text})), object(json!({"a": text, "b": text})));
        let (nested, embedded) = (object(json!({"a": ab})), with(&a, "x-kubernetes-embedded-resource"));
        for (narrow, wide, value, path) in [
            (a.clone(), ab.clone(), json!({"b": ""}), "spec.b"),
            (list(&a), list(&ab), json!([{"b": ""}]), "spec[0].b"),
            (map(&a), map(&ab), json!({"k": {"b": ""}}), "spec.*.b"),
            (ab.clone(), map(&text), json!({"k": ""}), "spec.*"),
            (ab.clone(), open(&a), json!({"k": ""}), "spec.*"),
            (list(&a), open(&list(&a)), json!([{"k": ""}]), "spec[0].*"),
            (open(&nested), open(&object(json!({}))), json!({"a": {"k": ""}}), "spec.a.*"),
            (map(&json!(true)), map(&a), json!({"k": {"a": ""}}), "spec.*.a"),
            (a.clone(), embedded, json!({"kind": "K"}), "spec.apiVersion"),
            (text.clone(), with(&text, "nullable"), Value::Null, "spec when it is null"),
        ] {
            let [narrow, wide] = [narrow, wide].map(|spec| Schema::compile(&object(json!({"spec": spec}))).0);
            let prunes = |schema: &Schema| schema.prune(json!({"spec": value}).as_object_mut().unwrap()).changed;
            assert_eq!((prunes(&narrow), prunes(&wide)), (true, false), "{value}");
            assert_eq!(first_loss(Some(&narrow), Some(&wide)).as_deref(), Some(path), "{value}");
            assert_eq!(first_loss(Some(&wide), Some(&narrow)), None, "{value}");
            assert_eq!((first_loss(None, Some(&wide)), first_loss(Some(&wide), None)), (None, Some("*".into())));
        }
    }
}
