use std::fmt;
use std::str::FromStr;

use catraca_core::__private::books::{Decimal, MAX_MICROS, Micros};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Error;

/// An amount of money, in the currency of the prices. It is exact to six decimal places, and is read and written as
/// a decimal string, including in JSON and TOML.
///
/// ```
/// use catraca::books::Amount;
///
/// let amount: Amount = "12.50".parse()?;
/// assert_eq!((amount.to_string(), amount.as_micros()), ("12.5".into(), 12_500_000));
/// # Ok::<(), catraca::Error>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(pub(crate) Micros);

impl Amount {
    /// An amount of zero.
    pub const ZERO: Self = Self(0);

    /// Creates an amount from millionths of the currency unit. A cent is 10,000.
    pub const fn from_micros(micros: i128) -> Self {
        Self(micros)
    }

    /// The amount in millionths of the currency unit.
    pub const fn as_micros(self) -> i128 {
        self.0
    }

    /// Returns the amount in millionths if it is from 0 to 10^12. `what` names the amount in the error.
    pub(crate) fn checked(self, what: &str) -> Result<Micros, Error> {
        if (0..=MAX_MICROS).contains(&self.0) {
            return Ok(self.0);
        }
        Err(Error::invalid(format!(
            "{what} must be from 0 to 1000000000000, not {self}"
        )))
    }
}

/// Reads a decimal number of up to 10^12, such as `5`, `0.0125` or `-3.50`.
impl FromStr for Amount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = |why| Error::invalid(format!("cannot read the amount {text:?}: {why}"));
        let Decimal(micros) = text.parse().map_err(bad)?;
        if micros.abs() > MAX_MICROS {
            return Err(bad("it is above 1000000000000"));
        }
        Ok(Self(micros))
    }
}

/// Formats the amount without trailing zeros.
impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Decimal(self.0).fmt(f)
    }
}

impl fmt::Debug for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Accepts only strings. A number is rejected, since the parser may have rounded it.
impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let unquoted = |_| D::Error::custom("write an amount in quotes, such as \"0.25\"");
        let text = String::deserialize(deserializer).map_err(unquoted)?;
        text.parse().map_err(D::Error::custom)
    }
}

#[cfg(feature = "schemars")]
impl schemars::JsonSchema for Amount {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "description": "An amount of money: a decimal number with up to six places, in a string.",
            "type": "string",
            "examples": ["12.5"],
        })
    }
}
