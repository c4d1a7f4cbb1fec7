use std::fmt;

/// A number of bytes, shown in binary units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    // The arithmetic is in integers, because float formatting would add 20 KiB to the library.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let power = self.0.max(1).ilog2() / 10;
        let tenths = ((u128::from(self.0) * 10) >> (power * 10)) as u64;
        let unit = UNITS[power as usize];
        match tenths % 10 {
            0 => write!(f, "{} {unit}", tenths / 10),
            digit => write!(f, "{}.{digit} {unit}", tenths / 10),
        }
    }
}

#[test]
fn sizes_use_the_largest_unit_that_fits() {
    let shown = [0, 1023, 1536, 512 << 20, u64::MAX].map(|bytes| Size(bytes).to_string());
    assert_eq!(shown, ["0 B", "1023 B", "1.5 KiB", "512 MiB", "15.9 EiB"]);
}
