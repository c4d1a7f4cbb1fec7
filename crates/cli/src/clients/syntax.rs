//! How each client reads a variable's value. They differ: `0x68` is 104 to NCCL, and 0 to Mooncake.

use fabric::Port;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// As `atoi` does, which gives 0 for a word.
    LeadingDigits,
    Decimal,
    /// Decimal, hexadecimal or octal.
    AsInC,
    /// A partition key itself, and not its index.
    HexKey,
    /// A word such as `on`, `off` or `try`.
    Switch,
    /// A switch that forces the setting to 0.
    ZeroIfSet,
}

/// A port's table has no entry at this index, so a key that it lacks fails as it does in the client.
const NO_SUCH_INDEX: u16 = u16::MAX;

impl Syntax {
    pub fn is_number(self) -> bool {
        matches!(self, Self::LeadingDigits | Self::Decimal | Self::AsInC)
    }

    /// Gives `None` if the client ignores the text, or takes it for its default.
    pub fn read(self, text: &str, port: &Port) -> Option<u32> {
        let text = text.trim_start().to_lowercase();
        match self {
            Self::LeadingDigits if text.starts_with('-') => None,
            Self::LeadingDigits => {
                Some(leading_number(text.trim_start_matches('+'), 10).unwrap_or(0))
            }
            Self::Decimal => text.parse().ok(),
            Self::AsInC => match text.strip_prefix("0x") {
                Some(digits) => leading_number(digits, 16),
                None => leading_number(&text, if text.starts_with('0') { 8 } else { 10 }),
            },
            Self::HexKey => {
                let wanted = leading_number(text.strip_prefix("0x")?, 16)? as u16;
                let is_it = |key: u16| (key ^ wanted) & !Port::FULL_MEMBER == 0;
                let index =
                    port.pkeys.iter().find(|(_, key)| is_it(**key)).map(|(index, _)| *index);
                (!port.pkeys.is_empty()).then(|| index.unwrap_or(NO_SUCH_INDEX).into())
            }
            Self::Switch => Some((!is_off(&text)).into()),
            Self::ZeroIfSet => (!is_off(&text)).then_some(0),
        }
    }
}

pub fn is_off(text: &str) -> bool {
    ["0", "n", "no", "off", "false"].iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

fn leading_number(text: &str, radix: u32) -> Option<u32> {
    let digits = text.split(|each: char| !each.is_digit(radix)).next()?;
    u32::from_str_radix(digits, radix).ok()
}

#[test]
fn each_client_reads_a_number_in_its_own_way() {
    let syntaxes = [Syntax::LeadingDigits, Syntax::Decimal, Syntax::AsInC];
    for (text, expected) in [
        (" 104", [Some(104); 3]),
        ("104\r", [Some(104), None, Some(104)]),
        ("0x68", [Some(0), None, Some(104)]),
        ("0150", [Some(150), Some(150), Some(104)]),
        ("auto", [Some(0), None, None]),
        ("-1", [None; 3]),
    ] {
        assert_eq!(syntaxes.map(|syntax| syntax.read(text, &Port::default())), expected, "{text}");
    }
}
