//! Narrows down a failure of host memory, by one change at a time.

use crate::record::Experiment;

/// Tries the changes until one works. That is then tried without the change, since a link that flaps
/// makes any change seem to work. `run` gives `None` if it could not tell.
pub fn search<C: Copy>(
    changes: impl IntoIterator<Item = C>,
    mut run: impl FnMut(Option<C>) -> Option<bool>,
) -> Vec<Experiment<C>> {
    let mut done = Vec::new();
    for change in changes {
        let Some(works) = run(Some(change)) else { break };
        done.push(Experiment { change: Some(change), works });
        if works {
            done.extend(run(None).map(|works| Experiment { change: None, works }));
            break;
        }
    }
    done
}
