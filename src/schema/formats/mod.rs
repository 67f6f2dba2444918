//! The string formats that kube-apiserver validates, each as lax or as strict as it is there.

mod digits;
mod email;
mod network;
#[cfg(test)]
mod tests;
mod time;

pub use time::{go_duration, parse_date, parse_date_time, parse_duration};

use digits::{is_decimal, is_hex};

pub type Test = fn(&str) -> bool;

/// `None` for a format that is not validated.
pub fn check(format: &str, text: &str) -> Option<bool> {
    find(format).map(|test| test(text))
}

/// Hyphens in a format's name mean nothing.
pub fn find(format: &str) -> Option<Test> {
    Some(match format.replace('-', "").as_str() {
        "bsonobjectid" => |text| text.len() == 24 && is_hex(text),
        "uri" => network::is_request_uri,
        "email" => email::is_address,
        "hostname" => network::is_hostname,
        "ipv4" => |text| text.contains('.') && network::padded_address_bits(text).is_some(),
        "ipv6" => |text| text.parse::<std::net::Ipv6Addr>().is_ok(),
        "cidr" => network::is_cidr,
        "mac" => network::is_mac,
        "uuid" => |text| uuid_marks(text).is_some(),
        "uuid3" => |text| matches!(uuid_marks(text), Some((3, _))),
        "uuid4" => |text| matches!(uuid_marks(text), Some((4, 8..=11))),
        "uuid5" => |text| matches!(uuid_marks(text), Some((5, 8..=11))),
        "isbn" => |text| is_isbn10(text) || is_isbn13(text),
        "isbn10" => is_isbn10,
        "isbn13" => is_isbn13,
        "creditcard" => is_credit_card,
        "ssn" => {
            |text| text.split(['-', ' ']).map(|part| is_decimal(part).then_some(part.len())).eq([3, 2, 4].map(Some))
        }
        "hexcolor" => is_hex_color,
        "rgbcolor" => is_rgb_color,
        "byte" => is_base64,
        "password" => |_| true,
        "date" => time::is_date,
        "duration" => |text| parse_duration(text).is_some(),
        "datetime" => time::is_date_time,
        // Not `k8s-short-name` or `k8s-long-name`: kube-apiserver 1.34 knows them, but checks neither.
        _ => return None,
    })
}

/// The digits that hold a UUID's version and variant. Each hyphen is optional.
fn uuid_marks(mut text: &str) -> Option<(u32, u32)> {
    let mut firsts = [0; 5];
    for (at, length) in [8, 4, 4, 4, 12].into_iter().enumerate() {
        let (group, rest) = text.strip_prefix('-').filter(|_| at > 0).unwrap_or(text).split_at_checked(length)?;
        firsts[at] = group.chars().next()?.to_digit(16).filter(|_| is_hex(group))?;
        text = rest;
    }
    text.is_empty().then_some((firsts[2], firsts[3]))
}

/// The weighted sum of an ISBN of `length` digits.
fn isbn_sum(text: &str, length: u32, weight: fn(u32) -> u32) -> Option<u32> {
    let mut digits = text.chars().filter(|c| !c.is_ascii_whitespace() && *c != '-');
    let sum = (0..length).try_fold(0, |sum, at| {
        let digit = digits.next()?;
        Some(sum + weight(at) * if (digit, at, length) == ('X', 9, 10) { 10 } else { digit.to_digit(10)? })
    });
    sum.filter(|_| digits.next().is_none())
}

fn is_isbn10(text: &str) -> bool {
    isbn_sum(text, 10, |at| at + 1).is_some_and(|sum| sum % 11 == 0)
}

fn is_isbn13(text: &str) -> bool {
    isbn_sum(text, 13, |at| 1 + at % 2 * 2).is_some_and(|sum| sum % 10 == 0)
}

fn is_credit_card(text: &str) -> bool {
    let digits: Vec<u32> = text.chars().filter_map(|c| c.to_digit(10)).collect();
    let has_issuer = matches!(
        (&digits[..], digits.len()),
        ([4, ..], 13 | 16)
            | ([5, 1..=5, ..] | [6, 0, 1, 1, ..] | [6, 5, ..] | [3, 5, ..], 16)
            | ([3, 4 | 7, ..] | [2, 1, 3, 1, ..] | [1, 8, 0, 0, ..], 15)
            | ([3, 0, 0..=5, ..] | [3, 6 | 8, ..], 14)
    );
    let luhn = digits.iter().rev().zip([1, 2].into_iter().cycle()).map(|(digit, by)| digit * by / 10 + digit * by % 10);
    has_issuer && luhn.sum::<u32>() % 10 == 0
}

fn is_hex_color(text: &str) -> bool {
    let digits = text.strip_prefix('#').unwrap_or(text);
    matches!(digits.len(), 3 | 6) && is_hex(digits)
}

fn is_rgb_color(text: &str) -> bool {
    let is_level = |text: &str| text.parse::<u8>().is_ok_and(|level| level.to_string() == text);
    let levels = text.strip_prefix("rgb(").and_then(|rest| rest.strip_suffix(')'));
    levels.is_some_and(|levels| levels.split(',').map(|level| is_level(level.trim_ascii())).eq([true; 3]))
}

fn is_base64(text: &str) -> bool {
    let digits = text.strip_suffix("==").or(text.strip_suffix('=')).unwrap_or(text);
    !text.is_empty()
        && text.len().is_multiple_of(4)
        && digits.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte))
}
