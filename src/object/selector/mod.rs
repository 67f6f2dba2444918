//! Chooses objects by their labels and fields.

mod fields;
mod labels;

pub use fields::{Derived, Field};

use super::status::excerpt;
use super::{Object, Status};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    labels: Vec<labels::Requirement>,
    fields: Vec<fields::Term>,
}

impl Selector {
    /// `field` knows which fields the resource lets one select by.
    pub fn parse(labels: &str, fields: &str, field: impl Fn(&str) -> Result<Field, String>) -> Result<Self, Status> {
        let refuse =
            |what, text, why| Status::bad_request(format!("invalid {what} selector {:?}: {why}", excerpt(text, 200)));
        Ok(Self {
            labels: labels::parse(labels).map_err(|why| refuse("label", labels, why))?,
            fields: fields::parse(fields, field).map_err(|why| refuse("field", fields, why))?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty()
    }

    pub fn matches(&self, object: &Object) -> bool {
        labels::all_hold(&self.labels, object) && fields::all_hold(&self.fields, object)
    }

    /// The labels that a selected object has, with the one value that each can have.
    pub fn required_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter().filter_map(|requirement| match &requirement.test {
            labels::Test::In(values) if values.len() == 1 => Some((requirement.key.as_str(), values[0].as_str())),
            _ => None,
        })
    }

    /// The labels that a selected object has, with the sorted values that each can have.
    pub fn label_sets(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.labels.iter().filter_map(|requirement| match &requirement.test {
            labels::Test::In(values) => Some((requirement.key.as_str(), &values[..])),
            _ => None,
        })
    }

    /// The fields in which a selected object has one value.
    pub fn required_fields(&self) -> impl Iterator<Item = (&Field, &str)> {
        self.fields.iter().filter(|term| term.equal).map(|term| (&term.field, term.value.as_str()))
    }

    /// The one value that a selected object can have in this field.
    pub fn required(&self, field: &Field) -> Option<&str> {
        self.fields.iter().find(|term| term.equal && term.field == *field).map(|term| term.value.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selector(labels: &str, fields: &str) -> Result<Selector, Status> {
        Selector::parse(labels, fields, |name| Ok(Field::Path(name.split('.').map(String::from).collect())))
    }

    #[test]
    fn selectors_choose_as_in_kubernetes() {
        let object =
            Object::new(r#"{"metadata":{"labels":{"e":"","in":"in","n":"5"}},"s":{"b":true,"t":"a,b=c"}}"#, None);
        for (labels, fields, expected) in [
            (" ", "", true),
            ("n=5, n==5,n != 6", "", true),
            ("in in (in,x),x notin (a),!x,e", "", true),
            ("e=", "", true),
            ("e in ()", "", true),
            ("x=", "", false),
            ("n!=5", "", false),
            ("!n", "", false),
            ("n>4,n<6", "", true),
            ("n>5", "", false),
            ("in<1", "", false),
            ("", r"s.t=a\,b\=c,s.b==true,,s.x=", true),
            ("", "s.b!=true", false),
            ("", "s.b!=x,s.x=,s.b=false", false),
        ] {
            assert_eq!(selector(labels, fields).unwrap().matches(&object), expected, "{labels:?} {fields:?}");
        }
    }

    #[test]
    fn requirements_together_select_what_each_does_alone() {
        let labels = [
            "a",
            "!a",
            "a=1",
            "a=2",
            "a!=1",
            "a!=3",
            "a in (1,2)",
            "a in (2,3)",
            "a notin (2,)",
            "a>1",
            "a>2",
            "a<2",
            "a<3",
            "b",
            "!b",
            "b!=1",
        ];
        let fields = ["s=1", "s=2", "s!=1", "s!=2", "s!=", "t=", "t!=1"];
        let objects = [r#""b":"1""#, r#""a":"1""#, r#""a":"2","b":"2""#, r#""a":"3""#, r#""a":"""#].map(|members| {
            let fields = members.replace('a', "s").replace('b', "t");
            Object::new(&format!(r#"{{"metadata":{{"labels":{{{members}}}}},{fields}}}"#), None)
        });
        let check = |terms: &[&str], parse: &dyn Fn(&str) -> Selector| {
            let count = terms.len();
            for three in (0..count.pow(3)).map(|n| [n, n / count, n / count / count].map(|n| terms[n % count])) {
                for object in &objects {
                    let each = three.iter().all(|term| parse(term).matches(object));
                    assert_eq!(parse(&three.join(",")).matches(object), each, "{three:?} {}", object.json());
                }
            }
        };
        check(&labels, &|text| selector(text, "").unwrap());
        check(&fields, &|text| selector("", text).unwrap());
    }

    #[test]
    fn a_malformed_selector_is_refused() {
        for labels in ["a,", ",a", "a b", "a=b=c", "a in b", "a in (b", "!a=b", "a>x", "a>", "é", "a=-", "=a", "a===b"]
        {
            assert!(selector(labels, "").is_err(), "{labels:?}");
        }
        for fields in ["a", "a=b=c", r"a=b\", r"a=\n"] {
            assert!(selector("", fields).is_err(), "{fields:?}");
        }
    }
}
