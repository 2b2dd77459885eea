//! Dropping a model frees its memory, its code and its threads.
#![cfg(target_os = "linux")]

mod counting;

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use graphc::{Isa, Model, Tensor};

fn compile_run_and_drop(round: usize) {
    let isas: Vec<_> = Isa::available().collect();
    let mut model = Model::builder().threads(3).isa(isas[round % isas.len()]);
    let step = model.step(|x: Tensor| x + round);
    let mut model = model.build().unwrap();
    assert_eq!(model.run(step, &[1i64; 4]).unwrap().as_slice::<i64>(), [round as i64 + 1; 4]);
}

fn executable_bytes() -> usize {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let address = |hex| usize::from_str_radix(hex, 16).unwrap();
    let size = |line| {
        let (range, rest) = str::split_once(line, ' ')?;
        let (start, end) = range.split_once('-')?;
        rest[..4].contains('x').then(|| address(end) - address(start))
    };
    maps.lines().filter_map(size).sum()
}

fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

#[test]
fn a_thousand_models_leave_no_memory_code_or_thread_behind() {
    let threads_before = threads();
    // The first rounds build tables that last as long as the process.
    (0..10).for_each(compile_run_and_drop);
    let (code, heap) = (executable_bytes(), counting::HEAP.bytes.load(Relaxed));

    (0..1000).for_each(compile_run_and_drop);

    let grown = counting::HEAP.bytes.load(Relaxed).saturating_sub(heap);
    assert!(grown < 1000, "the heap grew by {grown} bytes, at least one for each model");
    assert_eq!(executable_bytes(), code);
    // The system may list a thread for a moment after it was joined.
    for _ in (0..1000).take_while(|_| threads() > threads_before) {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(threads(), threads_before);
}
