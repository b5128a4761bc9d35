//! The order in which verified patches are tried on a branch: together, and by halves when
//! together fails.

use std::collections::VecDeque;

#[derive(Debug)]
pub struct MergeQueue<P> {
    /// Each with whether it must be integrated by itself.
    arrivals: VecDeque<(P, bool)>,
    /// Parts of batches that have been tried. They go first.
    parts: VecDeque<Vec<P>>,
}

impl<P> Default for MergeQueue<P> {
    fn default() -> Self {
        Self {
            arrivals: VecDeque::new(),
            parts: VecDeque::new(),
        }
    }
}

impl<P> MergeQueue<P> {
    pub fn push(&mut self, patch: P, alone: bool) {
        self.arrivals.push_back((patch, alone));
    }

    pub fn len(&self) -> usize {
        self.arrivals.len() + self.parts.iter().map(Vec::len).sum::<usize>()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a patch that arrives now could still join the next batch.
    pub fn is_gathering(&self) -> bool {
        self.parts.is_empty() && self.arrivals.front().is_some_and(|(_, alone)| !alone)
    }

    pub fn next_batch(&mut self) -> Vec<P> {
        if !self.is_gathering() {
            let alone = || Some(vec![self.arrivals.pop_front()?.0]);
            return self.parts.pop_front().or_else(alone).unwrap_or_default();
        }
        let (alone, together): (VecDeque<_>, _) =
            self.arrivals.drain(..).partition(|(_, alone)| *alone);
        self.arrivals = alone;
        together.into_iter().map(|(patch, _)| patch).collect()
    }

    /// Puts patches back, to be tried next and together.
    pub fn put_back(&mut self, batch: Vec<P>) {
        if !batch.is_empty() {
            self.parts.push_front(batch);
        }
    }

    /// Takes a batch that failed. If it is one patch, that one is to blame and is returned.
    pub fn bisect(&mut self, mut batch: Vec<P>) -> Option<P> {
        if batch.len() <= 1 {
            return batch.pop();
        }
        self.put_back(batch.split_off(batch.len() / 2));
        self.put_back(batch);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bad_patch_among_many_is_found_in_few_runs_and_the_rest_land_in_order() {
        let mut queue = MergeQueue::default();
        (0..33).for_each(|patch| queue.push(patch, patch == 1));
        let (mut runs, mut landed, mut blamed) = (0, Vec::new(), Vec::new());
        while !queue.is_empty() {
            let batch = queue.next_batch();
            assert!(batch == [1] || !batch.contains(&1));
            runs += 1;
            if batch.contains(&20) {
                blamed.extend(queue.bisect(batch))
            } else {
                landed.extend(batch)
            }
        }
        assert_eq!((runs, blamed), (12, vec![20]));
        assert!(
            landed
                .into_iter()
                .eq((0..33).filter(|patch| ![1, 20].contains(patch)).chain([1]))
        );
    }
}
