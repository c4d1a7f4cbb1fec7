//! Tests the policy over a scripted registrar and GPU. `shim-tests` has the same cases with real
//! bytes.

use super::*;
use crate::gpu::{Classification, Export, Extent, Located, Properties};
use diagnosis::mapping::Mapping;
use diagnosis::settings::Mode;
use libc::{EFAULT, ENOMEM};
use std::cell::RefCell;
use std::fs::File;
use std::os::fd::AsRawFd;

const HOST: usize = 0x1000;
const VRAM: usize = 0x10_0000;
const VMM: usize = 0x18_0000;
/// Memory that the runtime claims and will not export.
const IMPORTED: usize = 0x20_0000;
/// An address about which the runtime fails to answer.
const UNANSWERED: usize = 0x30_0000;
/// Memory that registers plainly on the wrong pages, and will not export.
const HOST_ALIASED: usize = 0x40_0000;
const OFFSET: u64 = 0x5000;
const ON_DEMAND: u32 = 64;

struct ScriptedGpu {
    address: usize,
}

impl DeviceMemory for ScriptedGpu {
    fn properties(&self) -> Properties {
        Properties {
            exports_whole_buffers: true,
            is_vmm: self.address == VMM,
            has_host_alias: self.address == HOST_ALIASED,
            ..Properties::default()
        }
    }

    fn pci_address(&self) -> Option<String> {
        None
    }

    fn gpu(&self) -> String {
        "scripted:0".into()
    }

    fn check_exportable(&self) -> Result<(), Cause> {
        if self.address >= IMPORTED { Err(Cause::Imported) } else { Ok(()) }
    }

    fn backing(&self, range: &Range, _: DmabufLocation) -> Vec<Extent> {
        vec![Extent::of_unknown_memory(range.clone())]
    }

    fn export(&self, range: &Range, _: Mapping) -> Result<Export, Refusal> {
        self.check_exportable()?;
        Ok(Export {
            fd: File::open("/dev/null").unwrap().into(),
            offset: OFFSET + (range.start - VRAM) as u64,
        })
    }
}

/// Stands in for the registrar and the runtimes, and records what each is asked.
#[derive(Default)]
struct Script {
    plain_errno: Option<i32>,
    dmabuf_errno: Option<i32>,
    steps: RefCell<Vec<String>>,
}

impl Script {
    fn step(&self, step: String, errno: Option<i32>) -> Result<(), Errno> {
        self.steps.borrow_mut().push(step);
        errno.map(Errno).map_or(Ok(()), Err)
    }

    /// Runs the policy, and returns the steps that it took and the outcome.
    fn run(self, mode: Mode, request: Request) -> (String, Outcome<()>) {
        let settings = Settings { mode, ..Settings::default() };
        let outcome = Policy { settings: &settings, runtimes: &self }.register(&self, &request);
        (self.steps.take().join(", "), outcome)
    }
}

impl Runtimes for Script {
    fn classify(&self, address: usize) -> Classification {
        self.steps.borrow_mut().push("ask".into());
        match address {
            ..VRAM => Ok(None),
            UNANSWERED => Err(Cause::RuntimeFailed.into()),
            _ => Ok(Some(Box::new(ScriptedGpu { address }))),
        }
    }

    fn find_memory_with_host_alias(&self, address: usize) -> Option<GpuMemory> {
        (address == HOST_ALIASED).then(|| Box::new(ScriptedGpu { address }) as GpuMemory)
    }

    fn find_behind(&self, _: &Range, _: DmabufLocation) -> Option<Located> {
        None
    }
}

impl Nic for Script {
    fn name(&self) -> String {
        "scripted0".into()
    }

    fn descriptor(&self) -> RawFd {
        -1
    }

    fn pins(&self) -> Option<bool> {
        None
    }

    fn limits(&self) -> Option<NicLimits> {
        None
    }

    fn takes_dmabufs(&self) -> bool {
        true
    }
}

impl MadeRegion for () {
    fn in_kernel(&self) -> KernelRegion {
        KernelRegion::default()
    }

    fn set_handle(&self, _: u32) {}
}

impl Registrar for Script {
    type Region = ();

    fn nic(&self) -> &dyn Nic {
        self
    }

    fn plain(&self, access: Access) -> Result<(), Errno> {
        self.step(format!("plain {}", access.0), self.plain_errno)
    }

    fn check_dmabuf_support(&self) -> Result<(), Cause> {
        Ok(())
    }

    fn dmabuf(&self, location: DmabufLocation, access: Access) -> Result<(), Rejection> {
        self.step(format!("dma-buf {} at {:#x}", access.0, location.offset), self.dmabuf_errno)
            .map_err(Rejection::Errno)
    }

    fn discard(&self, (): ()) {
        self.steps.borrow_mut().push("discard".into());
    }
}

fn at(address: usize) -> Request {
    Request { address, length: 64, iova: address as u64, access: Access(7) }
}

fn with_peer_memory() -> Script {
    Script::default()
}

fn without_peer_memory() -> Script {
    Script { plain_errno: Some(EFAULT), ..Script::default() }
}

#[test]
fn auto_asks_nothing_about_what_registers() {
    let (steps, outcome) = with_peer_memory().run(Mode::Auto, at(VRAM));
    assert!(steps == "plain 7" && matches!(outcome, Outcome::Plain(())), "{steps}");
}

#[test]
fn auto_rewrites_after_plain_fails_and_always_at_once() {
    for (mode, expected) in [
        (Mode::Auto, "plain 7, ask, dma-buf 7 at 0x5008"),
        (Mode::Always, "ask, dma-buf 7 at 0x5008"),
    ] {
        let (steps, outcome) = without_peer_memory().run(mode, at(VRAM + 8));
        assert!(steps == expected && matches!(outcome, Outcome::Rewritten { .. }), "{steps}");
    }
}

#[test]
fn off_and_the_implicit_form_pass_through() {
    let implicit = Request { length: usize::MAX, ..at(0) };
    for (mode, request) in [(Mode::Off, at(VRAM)), (Mode::Always, implicit)] {
        let (steps, outcome) = without_peer_memory().run(mode, request);
        assert!(
            steps == "plain 7" && matches!(outcome, Outcome::PassedThrough(Err(Errno(EFAULT)))),
            "{steps}"
        );
    }
}

#[test]
fn a_refusal_has_plain_registrations_errno_and_the_rewrites_cause() {
    let cases = [
        (at(VRAM), Cause::MappingExhausted),
        (at(IMPORTED), Cause::Imported),
        (Request { iova: 1, ..at(VRAM) }, Cause::IovaMismatch),
    ];
    for (request, cause) in cases {
        for mode in [Mode::Auto, Mode::Always] {
            let (steps, outcome) =
                Script { dmabuf_errno: Some(ENOMEM), ..without_peer_memory() }.run(mode, request);
            assert_eq!(steps.matches("plain").count(), 1);
            assert!(
                matches!(outcome, Outcome::Refused { errno: Errno(EFAULT), refusal, .. } if refusal.cause == cause)
            );
        }
    }
}

#[test]
fn on_demand_is_asked_about_first_and_kept_only_for_host_memory() {
    let on_demand = |address| Request { access: Access(7 | ON_DEMAND), ..at(address) };
    let (steps, outcome) = with_peer_memory().run(Mode::Auto, on_demand(IMPORTED));
    assert!(steps == "ask, plain 7" && matches!(outcome, Outcome::FellBack { .. }), "{steps}");
    let (steps, outcome) = with_peer_memory().run(Mode::Auto, on_demand(HOST));
    assert!(steps == "ask, plain 71" && matches!(outcome, Outcome::Host(())), "{steps}");
}

#[test]
fn memory_with_a_host_alias_is_never_registered_plainly() {
    for mode in [Mode::Auto, Mode::Always] {
        let (steps, outcome) = with_peer_memory().run(mode, at(HOST_ALIASED));
        assert!(
            !steps.contains("plain")
                && matches!(outcome, Outcome::Refused { errno: Errno(EFAULT), .. }),
            "{steps}"
        );
    }
}

#[test]
fn a_runtime_that_cannot_answer_is_blamed_and_not_the_memory() {
    for mode in [Mode::Auto, Mode::Always] {
        let (_, outcome) = without_peer_memory().run(mode, at(UNANSWERED));
        assert!(
            matches!(outcome, Outcome::HostFailed { refusal, .. } if refusal.cause == Cause::RuntimeFailed)
        );
    }
}

#[test]
fn repair_changes_only_offset_0_of_the_memorys_own_dmabuf() {
    let script = Script::default();
    let settings = Settings::default();
    let [own, other] = ["/dev/null", "/dev/zero"].map(|path| File::open(path).unwrap());
    let offset_used = |file: &File, offset| {
        let policy = Policy { settings: &settings, runtimes: &script };
        let theirs = DmabufLocation { fd: file.as_raw_fd(), offset };
        let mut used = None;
        let register_at = |offset| {
            used = Some(offset);
            Ok(())
        };
        policy.repair(&script, &at(VRAM), theirs, register_at).into_result().unwrap();
        used.unwrap()
    };
    assert_eq!(
        [offset_used(&own, 0), offset_used(&own, 0x1000), offset_used(&other, 0)],
        [OFFSET, 0x1000, 0]
    );
}

#[test]
fn only_a_negative_descriptor_is_a_probe() {
    let script = Script::default();
    let settings = Settings::default();
    let policy = Policy { settings: &settings, runtimes: &script };
    let fail = |fd| {
        policy.repair::<()>(&script, &at(VRAM), DmabufLocation { fd, offset: OFFSET }, |_| {
            Err(Errno(ENOMEM))
        })
    };
    assert!(matches!(
        [fail(-1), fail(0)],
        [Outcome::PassedThrough(_), Outcome::OwnDmabufFailed { .. }]
    ));
}

#[test]
fn vmm_memory_under_a_region_with_no_key_gets_only_a_warning() {
    /// The tests share the table of regions, so this one has a handle that no other takes.
    struct Umem;
    impl MadeRegion for Umem {
        fn in_kernel(&self) -> KernelRegion {
            KernelRegion { device: 0, handle: 1, lkey: None }
        }

        fn set_handle(&self, _: u32) {}
    }
    let range = VMM..VMM + 64;
    let script = Script::default();
    let memory = ScriptedGpu { address: VMM };
    let backing = vec![Extent::of_unknown_memory(range.clone())];
    let registered = stale::Registered { region: &Umem, nic: &script, iova: VMM as u64, offset: 0 };
    registered.add_to_table(&memory, range, backing.clone(), None, &Settings::default());
    let regions = gpu::regions::replaced_by(&backing[0]);
    assert_eq!(regions[0].watch.as_ref().unwrap().response, gpu::regions::Response::Warn);
}
