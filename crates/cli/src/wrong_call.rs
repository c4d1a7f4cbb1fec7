//! A mistake in the arguments that only shows later, such as a file that cannot be written.

use std::fmt;

#[derive(Debug)]
pub struct WrongCall(pub String);

impl WrongCall {
    pub const EXIT_STATUS: u8 = 2;
}

impl fmt::Display for WrongCall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongCall {}
