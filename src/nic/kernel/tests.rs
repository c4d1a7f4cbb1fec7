//! Seeded property tests of the parser. `shim-tests` tests what the hook then does, on real
//! providers and a real kernel.

use super::abi::*;
use super::message::Message;
use super::parse::{Encoding, Operation, parse};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const DRIVERS_OWN_INPUT: u16 = 0x1000;

fn config() -> ProptestConfig {
    let effort = std::env::var("TEST_EFFORT").map_or(1, |effort| effort.parse().unwrap());
    ProptestConfig {
        cases: 4000 * effort,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn address_of<T>(value: &T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}

/// A well-formed request in each encoding, as libibverbs and libmlx5 send them.
fn sound_message(encoding: usize, command: &RegMr) -> Message {
    let RegMr { start, length, iova, access, .. } = *command;
    let anywhere = 0x1000;
    match encoding {
        0 => Message::new(OBJECT_DEVICE, INVOKE_WRITE, 14)
            .with(WRITE_COMMAND, 8, COMMAND_REG_MR)
            .with(WRITE_IN, REG_MR_SIZE, address_of(command))
            .with(WRITE_OUT, REG_MR_ANSWER_SIZE, anywhere),
        1 => Message::new(OBJECT_MR, REG_MR, 14)
            .with(MR_ADDRESS, 8, start)
            .with(MR_IOVA, 8, iova)
            .with(MR_HANDLE, 0, 0)
            .with(MR_LKEY, 4, anywhere)
            .with(MR_RKEY, 4, anywhere)
            .with(MR_PD, 0, 3)
            .with(MR_LENGTH, 8, length)
            .with(MR_ACCESS, 4, access.into()),
        _ => Message::new(OBJECT_UMEM, UMEM_REG, DRIVER_MLX5)
            .with(UMEM_ADDRESS, 8, start)
            .with(UMEM_LENGTH, 8, length)
            .with(UMEM_ACCESS, 4, access.into())
            .with(UMEM_ID, 4, anywhere)
            .with(UMEM_HANDLE, 0, 0),
    }
}

fn commands() -> impl Strategy<Value = RegMr> {
    any::<(u64, u64, u64, u32, u32)>().prop_map(|(start, length, iova, pd, access)| RegMr {
        response: 0,
        start,
        length,
        iova,
        pd,
        access,
    })
}

fn rebuilt(message: Message, attributes: impl IntoIterator<Item = Attribute>) -> Message {
    let Header { object, method, driver, .. } = message.header;
    attributes.into_iter().fold(Message::new(object, method, driver), Message::and)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_sound_request_is_read_exactly_in_any_order(encoding in 0..3usize, command in commands(), rotation in 0..8usize) {
        let sound = sound_message(encoding, &command);
        let mut attributes = sound.attributes().to_vec();
        attributes.rotate_left(rotation % sound.attributes().len());
        let Some((_, Operation::ByAddress(found, request))) = parse(address_of(&rebuilt(sound, attributes))) else { panic!("not understood") };
        let iova = if found == Encoding::DevxUmem { command.start } else { command.iova };
        prop_assert_eq!(
            (request.address as u64, request.length as u64, request.iova, request.access.0),
            (command.start, command.length, iova, command.access)
        );
    }

    #[test]
    fn any_one_flaw_leaves_it_to_the_kernel(encoding in 0..3usize, command in commands(), flaw in 0..10, place in 0..8usize, noise in 1..=u16::MAX) {
        let sound = sound_message(encoding, &command);
        let mut attributes = sound.attributes().to_vec();
        let mut header = None;
        let place = place % attributes.len();
        match flaw {
            0 => drop(attributes.remove(place)),
            1 => attributes.push(attributes[place]),
            2 => attributes.push(Attribute { id: 0x2000 | noise, ..attributes[place] }),
            3 => attributes.push(Attribute { id: DRIVERS_OWN_INPUT, length: noise, ..attributes[place] }),
            4 => attributes[place].length = 41 + noise / 2,
            5 => attributes[place].reserved = noise,
            6 => attributes[place].flags |= noise | VALID_OUTPUT,
            7 => header = Some(Header { length: sound.header.length ^ noise, ..sound.header }),
            8 => header = Some(Header { attribute_count: sound.header.attribute_count ^ noise, ..sound.header }),
            _ => header = Some(Header { reserved: noise.into(), ..sound.header }),
        }
        let mut flawed = rebuilt(sound, attributes);
        flawed.header = header.unwrap_or(flawed.header);
        prop_assert!(parse(address_of(&flawed)).is_none());
    }

    #[test]
    fn any_bytes_are_survived_and_left_unchanged(
        encoding in 0..3usize, command in commands(), damage in proptest::collection::vec((0..152usize, any::<u8>()), 1..6), wild in any::<u64>(),
    ) {
        // SAFETY: a message is plain integers with no padding.
        let mut bytes: [u8; size_of::<Message>()] = unsafe { std::mem::transmute(sound_message(encoding, &command)) };
        damage.into_iter().for_each(|(place, byte)| bytes[place] = byte);
        let before = bytes;
        if let Some((message, Operation::ByAddress(..))) = parse(address_of(&bytes)) {
            prop_assert_eq!(usize::from(message.header.length), HEADER_SIZE + size_of_val(message.attributes()));
        }
        prop_assert_eq!(std::hint::black_box(bytes), before);
        prop_assert!(parse(wild | 1 << 63).is_none() && parse(wild % 4096).is_none());
    }
}

#[test]
fn another_drivers_object_of_the_same_number_is_no_umem() {
    let mut message = sound_message(2, &RegMr::default());
    message.header.driver = 14;
    assert!(parse(address_of(&message)).is_none());
}
