//! Tells every member that the first node is still there, so that a member can wait for other
//! nodes' rounds for any length of time, and still notice a first node that hangs.

use super::messages::Order;
use super::wire::Sender;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(1);

/// The heartbeats go on until the process exits or execs, which it does right after the check.
pub struct Heartbeats(Arc<Mutex<Vec<Sender>>>);

impl Heartbeats {
    pub fn start() -> Self {
        let members = Arc::<Mutex<Vec<Sender>>>::default();
        let heartbeats = Self(members.clone());
        thread::spawn(move || {
            loop {
                // The list is copied, so that a slow send keeps no rank from joining.
                let members = members.lock().expect("no holder panics").clone();
                members.iter().for_each(|member| member.send(&Order::Wait));
                thread::sleep(INTERVAL);
            }
        });
        heartbeats
    }

    pub fn add(&self, member: Sender) {
        self.0.lock().expect("no holder panics").push(member);
    }
}
