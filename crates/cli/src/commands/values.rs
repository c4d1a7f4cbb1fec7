//! Reads the values of options as people type them.

use crate::record::{GpuName, Minimum, NicName};
use diagnosis::Size;
use gpu_memory::Vendor;
use jobs::GpuId;
use std::num::ParseIntError;
use std::time::Duration;

pub fn count(text: &str) -> Result<usize, ParseIntError> {
    text.trim().parse()
}

pub fn size(text: &str, least: u64, most: u64) -> Result<usize, String> {
    match parse_size::Config::new().with_binary().parse_size(text.trim()) {
        Ok(bytes) if (least..=most).contains(&bytes) => Ok(bytes as usize),
        _ => Err(format!("give a size from {} to {}, such as 512M", Size(least), Size(most))),
    }
}

/// A bare number is in seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);
    // In upper case, humantime would take an M for months.
    let text = text.trim().to_lowercase();
    let unit = if text.ends_with(char::is_alphabetic) { "" } else { "s" };
    let duration = humantime::parse_duration(&format!("{text}{unit}")).ok();
    duration
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
        .ok_or("give a time above zero, such as 30s or 2m")
}

/// Gives Gb/s, which is also the unit of a bare number.
pub fn rate(text: &str) -> Result<f64, &'static str> {
    let is_in_unit = |character: char| character.is_alphabetic() || "/ ".contains(character);
    let (number, unit) = text.trim().split_at(text.trim().trim_end_matches(is_in_unit).len());
    if unit.contains('B') && !unit.contains("BIT") {
        return Err("a capital B means bytes. Give bits, such as 400G or 400Gb/s");
    }
    let unit = unit.trim().to_lowercase();
    let endings = ["bit/s", "bits/s", "b/sec", "b/s", "bps", "bit", "b"];
    let prefix = endings.iter().find_map(|ending| unit.strip_suffix(ending)).unwrap_or(&unit);
    let in_gbps = |number: f64| match prefix {
        "m" => Some(number / 1000.0),
        "g" => Some(number),
        "t" => Some(number * 1000.0),
        _ => unit.is_empty().then_some(number),
    };
    let gbps = number.parse().ok().and_then(in_gbps).filter(|gbps| gbps.is_finite() && *gbps > 0.0);
    gbps.ok_or("give a rate, such as 400 or 400G, which both mean Gb/s")
}

pub fn minimum(text: &str) -> Result<Minimum, String> {
    const FORMS: &str = "a rate, such as 350G, or a share of the ceiling, such as 80%";
    let Some(percent) = text.trim().strip_suffix('%') else {
        let gbps = rate(text).map_err(|error| format!("{error}. This option takes {FORMS}"))?;
        return Ok(Minimum { gbps: Some(gbps), percent_of_ceiling: None });
    };
    let percent = percent.trim().parse().ok().filter(|percent| *percent > 0.0 && *percent <= 100.0);
    Ok(Minimum { gbps: None, percent_of_ceiling: Some(percent.ok_or(format!("give {FORMS}"))?) })
}

/// One item of `--gpu`, which may be a range.
#[derive(Clone)]
pub struct GpuNames(pub Vec<GpuName>);

pub fn gpus(text: &str) -> Result<GpuNames, &'static str> {
    let text = text.trim().to_lowercase();
    let by_address = || Some(vec![GpuName::PciAddress(pci_address(&text)?)]);
    let names = numbered_gpus(&text).or_else(by_address).map(GpuNames);
    names.ok_or("give GPUs such as 0, 0-3, rocm:3 or the PCI address 0000:17:00.0")
}

fn numbered_gpus(text: &str) -> Option<Vec<GpuName>> {
    const MOST_GPUS: u32 = 1024;
    let of_vendor =
        |vendor: Vendor| Some((Some(vendor), text.strip_prefix(&format!("{vendor}:"))?));
    let (vendor, range) = Vendor::ALL.into_iter().find_map(of_vendor).unwrap_or((None, text));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let [first, last] = [first, last].map(|index| index.trim().parse::<u32>().ok());
    let name =
        |index| vendor.map_or(GpuName::Index(index), |vendor| GpuName::Id(GpuId { vendor, index }));
    (last?.checked_sub(first?)? < MOST_GPUS)
        .then_some(first?..=last?)
        .map(|range| range.map(name).collect())
}

/// lspci leaves the domain out, and nvidia-smi gives it eight digits.
fn pci_address(text: &str) -> Option<String> {
    let (rest, function) = text.split_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    let [domain, bus, device, function] =
        [domain, bus, device, function].map(|part| u32::from_str_radix(part, 16).ok());
    Some(format!("{:04x}:{:02x}:{:02x}.{:x}", domain?, bus?, device?, function?))
}

/// NCCL and UCX put the port after a colon.
pub fn nic(text: &str) -> Result<NicName, &'static str> {
    const FORMS: &str = "give a NIC such as mlx5_0, or with its port, mlx5_0:1";
    let (name, port) = match text.rsplit_once(':') {
        Some((name, port)) => {
            (name, Some(port.trim().parse().ok().filter(|port| *port > 0).ok_or(FORMS)?))
        }
        None => (text, None),
    };
    if name.trim().is_empty() { Err(FORMS) } else { Ok(NicName { name: name.trim().into(), port }) }
}

pub fn host_and_port(text: &str) -> Result<(String, u16), &'static str> {
    let (host, port) = text.trim().rsplit_once(':').unwrap_or_default();
    match (host.trim_matches(['[', ']']), port.parse()) {
        (host, Ok(port)) if !host.is_empty() => Ok((host.into(), port)),
        _ => Err("give a host and a port, such as 10.0.0.1:7471"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_in_bits() {
        for text in [
            "400",
            " 400G\r",
            "400g",
            "400 Gb/s",
            "400Gbps",
            "400 Gb/sec",
            "400GBIT/S",
            "0.4T",
            "400000M",
        ] {
            assert_eq!(rate(text), Ok(400.0), "{text}");
        }
        assert!(rate("50GB/s").unwrap_err().contains("bytes"));
        for text in ["", "G", "0", "-1G", "inf", "NaN", "400k", "400 b/s", "1e999"] {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_is_in_seconds_unless_it_says_otherwise() {
        for text in ["120", " 120s", "2m", "2M", "2 min", "1m 60s"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(120)), "{text}");
        }
        for text in ["", "0", "-1", "soon", "999999years"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_gpu_is_named_by_index_range_or_address() {
        let names = |text| gpus(text).map(|names| itertools::join(names.0, " "));
        assert_eq!(names(" 0 - 2").unwrap(), "0 1 2");
        assert_eq!(names("ROCm:3-4").unwrap(), "rocm:3 rocm:4");
        for text in ["0000:1a:00.0", "1A:00.0", "00000000:1A:00.0"] {
            assert_eq!(names(text).unwrap(), "0000:1a:00.0");
        }
        for text in ["", "3-1", "0-4000000000", "xpu:0", "1a:00"] {
            assert!(names(text).is_err(), "{text}");
        }
    }
}
