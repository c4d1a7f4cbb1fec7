//! Which ROCm a test runs on: a profile of the mock, or the real runtime that the profile copies.
//!
//! `TEST_ROCM` names a real one in `.cache`. It then takes the place of its profile everywhere, and
//! is the default.

use crate::{Launch, cached};
use std::{env, fs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Profile(u32, u32);

pub const ROCM_5_5: Profile = Profile(5, 5);
pub const ROCM_6_0: Profile = Profile(6, 0);
pub const ROCM_6_3: Profile = Profile(6, 3);
pub const ROCM_6_4: Profile = Profile(6, 4);
pub const ROCM_7_0: Profile = Profile(7, 0);
pub const ROCM_7_2: Profile = Profile(7, 2);
/// That year's development source.
pub const ROCM_2026: Profile = Profile(2026, 0);

impl Profile {
    /// Each one that can export a dma-buf.
    pub const ALL: [Self; 6] = [ROCM_6_0, ROCM_6_3, ROCM_6_4, ROCM_7_0, ROCM_7_2, ROCM_2026];

    /// The one that this scenario runs on.
    pub fn current() -> Self {
        Self::parse(&env::var("TEST_ROCM_PROFILE").unwrap())
    }

    fn parse(version: &str) -> Self {
        let mut numbers = version.trim().split('.').map(|number| number.parse().unwrap());
        Self(numbers.next().unwrap(), numbers.next().unwrap_or(0))
    }

    fn name(self) -> String {
        if self == ROCM_2026 { "2026".into() } else { format!("{}.{}", self.0, self.1) }
    }
}

/// The real runtime's folder, and the newest profile that is not newer than it.
fn real_rocm() -> Option<(String, Profile)> {
    let folder = format!("rocm-{}", env::var("TEST_ROCM").ok()?);
    let version = Profile::parse(&fs::read_to_string(cached(&folder, "installed")).unwrap());
    Some((folder, Profile::ALL.into_iter().rfind(|profile| *profile <= version).unwrap()))
}

/// Whether this scenario runs on a real ROCr.
pub fn on_real_rocm() -> bool {
    env::var("TEST_ROCM_IS_REAL").is_ok_and(|answer| answer == "yes")
}

impl Launch {
    pub(crate) fn default_rocm(self) -> Self {
        self.rocm(real_rocm().map_or(ROCM_7_0, |(_, profile)| profile))
    }

    pub fn rocm(self, profile: Profile) -> Self {
        let launch = self.mock_rocm(profile);
        let Some((folder, _)) = real_rocm().filter(|(_, real)| *real == profile) else {
            return launch;
        };
        // Where the folder has no HIP, the mock one is found next, and runs on the real ROCr.
        let libraries = cached(&folder, "lib");
        let mut launch = launch.libraries(libraries.clone()).emulate("amdgpu");
        launch.loader = Some(libraries.join("ld-linux-x86-64.so.2")).filter(|path| path.exists());
        launch.env("TEST_ROCM_IS_REAL", "yes")
    }

    /// For a test that steers the mock in ways that no real runtime allows.
    pub fn mock_rocm(self, profile: Profile) -> Self {
        self.mocks(&format!("rocm-{}", profile.name()))
            .env("TEST_ROCM_PROFILE", profile.name())
            .env("TEST_ROCM_IS_REAL", "no")
    }
}
