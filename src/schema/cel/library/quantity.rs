//! Functions of quantities, and the comparisons that they share with semantic versions.

use super::definition::Library;
use crate::object::quantity::Quantity;
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::value::Val;

pub const LIBRARY: Library = Library {
    functions: &[(1, &["quantity", "isQuantity", "sign"])],
    methods: &[
        (1, &["sign", "isInteger", "asInteger", "asApproximateFloat"]),
        (2, &["add", "sub", "compareTo", "isGreaterThan", "isLessThan"]),
    ],
    run: Some(run),
};

fn run<'a>(name: &str, arguments: &[Val<'a>], _: &Budget) -> Result<Val<'a>> {
    Ok(match (name, arguments) {
        ("isQuantity", [Val::Str(text)]) => Val::Bool(Quantity::parse(text).is_some()),
        ("quantity", [Val::Str(text)]) => {
            Val::Quantity(Quantity::parse(text).ok_or_else(|| Error::about("invalid quantity", text))?.into())
        }
        ("sign", [Val::Quantity(amount)]) => Val::Int(amount.sign()),
        ("isInteger", [Val::Quantity(amount)]) => Val::Bool(amount.as_i64().is_some()),
        ("asInteger", [Val::Quantity(amount)]) => Val::Int(amount.as_i64().ok_or("cannot convert value to integer")?),
        ("asApproximateFloat", [Val::Quantity(amount)]) => Val::Double(amount.as_f64()),
        ("add" | "sub", [Val::Quantity(left), right]) => {
            let right = match right {
                Val::Quantity(amount) => **amount,
                Val::Int(number) => Quantity::from(*number),
                _ => return Err(Error::NoOverload),
            };
            let sum = left.checked_add(if name == "add" { right } else { -right });
            Val::Quantity(sum.ok_or("quantity overflow")?.into())
        }
        (_, [left, right]) => {
            let ordering = match (left, right) {
                (Val::Quantity(left), Val::Quantity(right)) => left.cmp(right),
                (Val::Semver(left), Val::Semver(right)) => left.precedence(right),
                _ => return Err(Error::NoOverload),
            };
            match name {
                "isGreaterThan" => Val::Bool(ordering.is_gt()),
                "isLessThan" => Val::Bool(ordering.is_lt()),
                "compareTo" => Val::Int(ordering as i64),
                _ => return Err(Error::NoOverload),
            }
        }
        _ => return Err(Error::NoOverload),
    })
}
