//! Arithmetic on numbers alone, such as `1 / 3`, which is done while reading, as Python does it.

use crate::program::{Arg, Arguments};

/// `None` unless the call is arithmetic on numbers; otherwise its value or why it has none.
pub fn fold(operation: &str, arguments: &Arguments) -> Option<Result<Arg, &'static str>> {
    if !arguments.keywords.is_empty() {
        return None;
    }
    let exact = |value: Option<i64>| value.map(Arg::Int).ok_or("the result does not fit in `i64`");
    Some(match (operation, &arguments.positional[..]) {
        ("neg", &[Arg::Int(a)]) => exact(a.checked_neg()),
        ("neg", &[Arg::Float(a)]) => Ok(float(-a)),
        ("add", &[Arg::Int(a), Arg::Int(b)]) => exact(a.checked_add(b)),
        ("sub", &[Arg::Int(a), Arg::Int(b)]) => exact(a.checked_sub(b)),
        ("mul", &[Arg::Int(a), Arg::Int(b)]) => exact(a.checked_mul(b)),
        ("pow", &[Arg::Int(a), Arg::Int(b @ 0..)]) => {
            exact(b.try_into().ok().and_then(|b| a.checked_pow(b)))
        }
        (_, [a, b]) => {
            let (a, b) = (a.as_number()?, b.as_number()?);
            Ok(float(match operation {
                "add" => a + b,
                "sub" => a - b,
                "mul" => a * b,
                "div" if b == 0.0 => return Some(Err("a number is divided by zero")),
                "div" => a / b,
                "pow" => a.powf(b),
                _ => return None,
            }))
        }
        _ => return None,
    })
}

/// The text form has one NaN, so arithmetic must not give one with a sign.
fn float(value: f64) -> Arg {
    Arg::Float(if value.is_nan() { f64::NAN } else { value })
}
