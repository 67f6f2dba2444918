//! Kubernetes' quantities, such as `1.5Gi`, `250m` and `12e6`.

use std::cmp::Ordering;
use std::fmt::{self, Display};
use std::ops::Neg;

const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const NANO: i64 = -9;
/// More significant digits are rounded away from zero.
const MAX_DIGITS: usize = 36;

/// `coefficient` times ten to the `exponent`. Equality and order are by value.
#[derive(Clone, Copy, Debug)]
pub struct Quantity {
    coefficient: i128,
    exponent: i64,
    notation: Notation,
    /// Whether Kubernetes holds it in 64 bits. It calls no other quantity an integer.
    is_compact: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Notation {
    Decimal,
    Binary,
    Exponent,
}

impl Quantity {
    /// Parts of a billionth are rounded away from zero, and a binary amount is capped at 2^63 - 1.
    pub fn parse(text: &str) -> Option<Self> {
        let (whole, rest) = split_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        let (notation, power_of_ten, power_of_1024) = read_suffix(suffix).filter(|_| !text.is_empty())?;
        let whole_digits = whole.trim_start_matches('0').len().max(1);
        let mut exponent = power_of_ten - fraction.len() as i64;
        let is_compact = match notation {
            Notation::Binary => fraction.is_empty() && whole_digits + 3 * power_of_1024 <= 14,
            _ => whole_digits + fraction.len() <= 18 && exponent >= NANO,
        };
        if !is_compact && whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let digits = scaled_digits(whole.bytes().chain(fraction.bytes()), 1 << (10 * power_of_1024));
        let surplus = (NANO - exponent).max(digits.len().saturating_sub(MAX_DIGITS) as i64);
        let (dropped, kept) = digits.split_at(digits.len().min(surplus as usize));
        let coefficient = kept.iter().rev().fold(0, |sum, digit| sum * 10 + i128::from(*digit))
            + i128::from(dropped.iter().any(|digit| *digit != 0));
        exponent += surplus;
        let mut amount = Self { coefficient, exponent, notation, is_compact };
        if notation == Notation::Binary && amount > Self::from(i64::MAX) {
            amount = Self { coefficient: i64::MAX.into(), exponent: 0, ..amount };
        }
        Some(if text.starts_with('-') { -amount } else { amount })
    }

    pub fn sign(&self) -> i64 {
        self.coefficient.signum() as i64
    }

    /// As in Kubernetes, a whole amount that is written with a fraction (`1000m`, `1.5Gi`) has none.
    pub fn as_i64(&self) -> Option<i64> {
        self.coefficient_at(0).filter(|_| self.is_compact)?.try_into().ok()
    }

    /// A whole amount, however it is written.
    pub fn as_bytes(&self) -> Option<usize> {
        let amount = self.as_f64();
        (amount >= 0.0 && amount.fract() == 0.0 && amount < usize::MAX as f64).then_some(amount as usize)
    }

    pub fn as_f64(&self) -> f64 {
        format!("{}e{}", self.coefficient, self.exponent).parse().unwrap_or(f64::NAN)
    }

    /// `None` if the sum needs more than about 38 digits.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let is_compact = self.is_compact && other.is_compact;
        match (self.coefficient, other.coefficient) {
            (_, 0) => return Some(Self { is_compact, ..self }),
            (0, _) => return Some(Self { is_compact, ..other }),
            _ => {}
        }
        let exponent = self.exponent.min(other.exponent);
        let sum = self.coefficient_at(exponent)?.checked_add(other.coefficient_at(exponent)?);
        let coefficient = sum.filter(|sum| *sum != i128::MIN)?;
        Some(Self { coefficient, exponent, is_compact: is_compact && i64::try_from(coefficient).is_ok(), ..self })
    }

    /// Away from zero, to a whole number of thousandths.
    pub fn rounded_to_milli(self) -> Self {
        let Ok(surplus @ 1..) = u32::try_from(-3 - self.exponent) else { return self };
        let thousandths = self.coefficient.unsigned_abs().div_ceil(10_u128.pow(surplus)) as i128;
        Self { coefficient: thousandths * self.coefficient.signum(), exponent: -3, ..self }
    }

    /// The coefficient under an exponent that is no larger than its own.
    fn coefficient_at(&self, exponent: i64) -> Option<i128> {
        let shift = u32::try_from(self.exponent - exponent).ok()?;
        if self.coefficient == 0 { Some(0) } else { self.coefficient.checked_mul(10_i128.checked_pow(shift)?) }
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The notation, and the powers of ten and of 1024.
fn read_suffix(suffix: &str) -> Option<(Notation, i64, usize)> {
    if let Some(position) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Notation::Decimal, NANO + 3 * position as i64, 0));
    }
    if let Some(position) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Notation::Binary, 0, position));
    }
    Some((Notation::Exponent, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(), 0))
}

/// The decimal digits of a product, the least significant first.
fn scaled_digits(number: impl DoubleEndedIterator<Item = u8>, factor: u64) -> Vec<u8> {
    let (mut product, mut carry) = (Vec::new(), 0);
    for digit in number.rev().chain([b'0'; 19]) {
        carry += u64::from(digit - b'0') * factor;
        product.push((carry % 10) as u8);
        carry /= 10;
    }
    while product.pop_if(|digit| *digit == 0).is_some() {}
    product
}

impl From<i64> for Quantity {
    fn from(number: i64) -> Self {
        Self { coefficient: number.into(), exponent: 0, notation: Notation::Exponent, is_compact: true }
    }
}

impl Neg for Quantity {
    type Output = Self;

    fn neg(self) -> Self {
        Self { coefficient: -self.coefficient, ..self }
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        let exponent = self.exponent.min(other.exponent);
        // The side that overflows is the further from zero.
        match (self.coefficient_at(exponent), other.coefficient_at(exponent)) {
            (Some(ours), Some(theirs)) => ours.cmp(&theirs),
            (None, _) => self.sign().cmp(&0),
            (_, None) => 0.cmp(&other.sign()),
        }
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Quantity {}

/// The canonical form: no fraction, and the largest suffix of the notation that it was written in.
impl Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mut coefficient, mut exponent, notation, .. } = *self;
        if coefficient == 0 {
            return f.write_str("0");
        }
        while coefficient % 10 == 0 {
            (coefficient, exponent) = (coefficient / 10, exponent + 1);
        }
        let whole = Self { coefficient, exponent, ..*self }.coefficient_at(0);
        if let Some(whole) = whole.filter(|whole| notation == Notation::Binary && whole.abs() >= 1024) {
            let power = (whole.trailing_zeros() as usize / 10).min(BINARY_SUFFIXES.len() - 1);
            return write!(f, "{}{}", whole >> (10 * power), BINARY_SUFFIXES[power]);
        }
        let zeros = exponent.rem_euclid(3);
        exponent -= zeros;
        write!(f, "{coefficient}{}", &"00"[..zeros as usize])?;
        match DECIMAL_SUFFIXES.get(((exponent - NANO) / 3) as usize) {
            Some(suffix) if notation != Notation::Exponent || exponent == 0 => f.write_str(suffix),
            _ => write!(f, "e{exponent}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Quantity;

    #[test]
    fn a_quantity_is_written_in_its_canonical_form() {
        for (text, canonical) in [
            ("0.0", "0"),
            ("1000m", "1"),
            ("1.5", "1500m"),
            ("-1.5Gi", "-1536Mi"),
            ("0.5Ki", "512"),
            ("1024", "1024"),
            ("12000k", "12M"),
            ("1e4", "10e3"),
            ("0.1n", "1n"),
            ("1e-999999999", "1e-9"),
            ("9Ei", "9223372036854775807"),
        ] {
            assert_eq!(Quantity::parse(text).unwrap().to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn a_malformed_quantity_is_refused() {
        for text in ["", "1K", "1 Gi", "1e", "1.2.3", "1Kii", "--1", "1é"] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }

    #[test]
    fn quantities_are_ordered_by_value_at_any_magnitude() {
        let rising = ["-1e99", "-1", "0e99", "1n", "1k", "1Ki", "8Ei", "1e99", "1e2000000000"];
        assert!(rising.map(|text| Quantity::parse(text).unwrap()).is_sorted_by(|left, right| left < right));
    }
}
