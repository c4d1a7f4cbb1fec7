//! Works on several devices or processes at once.

use std::sync::Mutex;
use std::thread;

/// A GPU's context takes much host memory, and a partitioned node has 64 GPUs or more.
const MOST_AT_ONCE: usize = 8;

/// Gives the result for each item, in the items' order.
pub fn map<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let queue = Mutex::new(items.into_iter().enumerate());
    let results = Mutex::new(Vec::new());
    let next = || queue.lock().expect("no holder panics").next();
    thread::scope(|scope| {
        for _ in 0..MOST_AT_ONCE {
            scope.spawn(|| {
                while let Some((index, item)) = next() {
                    let result = work(item);
                    results.lock().expect("no holder panics").push((index, result));
                }
            });
        }
    });
    let mut results = results.into_inner().expect("no holder panics");
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
