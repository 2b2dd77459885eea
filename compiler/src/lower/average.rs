//! Averages gradients over the ranks of a data-parallel job.

use graphc_ir::compose::Term;
use graphc_ir::graph::Op;

/// From this size on, a message's latency is small beside its transfer, and packing is not worth
/// its two copies.
const ALONE_BYTES: usize = 256 << 10;
const BUCKET_BYTES: usize = 4 << 20;

/// The mean of each gradient. Small ones travel together in flat buckets.
pub fn average<'t>(gradients: &[Term<'t>]) -> Vec<Term<'t>> {
    let mut buckets: Vec<Vec<usize>> = Vec::new();
    // The bucket that is being filled, and its bytes.
    let mut open: Option<(usize, usize)> = None;
    // The last layer's gradients are complete first.
    for (index, gradient) in gradients.iter().enumerate().rev() {
        let bytes = gradient.ty().bytes();
        match &mut open {
            _ if bytes == 0 => {}
            _ if bytes >= ALONE_BYTES => buckets.push(vec![index]),
            Some((bucket, filled))
                if *filled + bytes <= BUCKET_BYTES
                    && gradients[buckets[*bucket][0]].dtype() == gradient.dtype() =>
            {
                buckets[*bucket].push(index);
                *filled += bytes;
            }
            _ => {
                open = Some((buckets.len(), bytes));
                buckets.push(vec![index]);
            }
        }
    }
    let mut means = gradients.to_vec();
    for bucket in buckets {
        if let [alone] = bucket[..] {
            means[alone] = gradients[alone].apply(Op::AllReduce, &[]);
            continue;
        }
        let flatten = |&index: &usize| gradients[index].reshape(&[gradients[index].elements()]);
        let flat: Vec<_> = bucket.iter().map(flatten).collect();
        let mean = Term::cat(&flat, 0).apply(Op::AllReduce, &[]);
        let mut start = 0;
        for index in bucket {
            let count = gradients[index].elements();
            means[index] = mean.narrow(0, start, count).reshape(&gradients[index].shape());
            start += count;
        }
    }
    means
}
