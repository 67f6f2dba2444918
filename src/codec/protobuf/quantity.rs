//! A quantity as Kubernetes stores it.

use std::borrow::Cow;

use super::fault::Fault;
use crate::object::quantity::Quantity;

/// The canonical form, or the text itself where Kubernetes' quick test takes it for that, as it does `+1` and `1.500`.
pub fn stored_form(text: &str) -> Result<Cow<'_, str>, Fault> {
    if text == "0" || passes_for_canonical(text).unwrap_or(false) {
        return Ok(text.into());
    }
    let quantity = Quantity::parse(text).ok_or_else(|| Fault::new("must be a quantity such as 250m or 1.5Gi"))?;
    Ok(quantity.to_string().into())
}

fn passes_for_canonical(text: &str) -> Option<bool> {
    let (whole, rest) = split_digits(text.strip_prefix(['+', '-']).unwrap_or(text).trim_start_matches('0'));
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    if let Some(position) = ["Ki", "Mi", "Gi", "Ti"].iter().position(|known| *known == suffix) {
        let is_short = fraction.is_empty() && whole.len() + 3 * (position + 1) <= 14;
        return Some(is_short && whole.parse::<i64>().ok()? % 8 != 0);
    }
    let power = match ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|known| *known == suffix) {
        Some(position) => 3 * position as i64 - 9,
        None => suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
    };
    let scale = power - fraction.len() as i64;
    let zeros = whole.bytes().chain(fraction.bytes()).rev().take_while(|digit| *digit == b'0').count();
    Some(!whole.is_empty() && whole.len() + fraction.len() <= 18 && scale >= -9 && scale % 3 == 0 && zeros < 3)
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}
