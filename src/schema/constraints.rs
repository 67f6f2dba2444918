//! What a schema demands of a value beyond its type. Most nodes have none of this, and few have more than one group.

use std::collections::HashSet;

use crate::object::json::Value;

#[derive(Debug, Default)]
pub struct Sizes {
    /// In code points.
    pub length: Bounds<i64>,
    pub items: Bounds<i64>,
    pub properties: Bounds<i64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds<T> {
    pub min: Option<T>,
    pub max: Option<T>,
}

#[derive(Debug, Default)]
pub struct Numbers {
    pub range: Bounds<f64>,
    pub excludes_min: bool,
    pub excludes_max: bool,
    pub multiple_of: Option<f64>,
}

/// An `enum`.
#[derive(Debug)]
pub struct Choices {
    /// Sorted.
    pub texts: Box<[Box<str>]>,
    pub others: HashSet<Value>,
}

impl Choices {
    pub fn new(values: &[Value]) -> Self {
        let mut texts: Box<[Box<str>]> = values.iter().filter_map(Value::as_str).map(Box::from).collect();
        texts.sort_unstable();
        Self { texts, others: values.iter().filter(|value| !value.is_string()).cloned().collect() }
    }

    /// As in kube-apiserver, null is never among them, and a number is converted to the type of each choice.
    pub fn contains(&self, value: &Value) -> bool {
        match value {
            Value::Null => false,
            Value::String(text) => self.texts.binary_search_by(|choice| (**choice).cmp(text)).is_ok(),
            Value::Number(number) => {
                let real = number.as_f64().unwrap_or_default();
                let whole = number.as_i64().unwrap_or(real as i64);
                self.others.contains(&whole.into()) || self.others.contains(&real.into())
            }
            other => self.others.contains(other),
        }
    }
}
