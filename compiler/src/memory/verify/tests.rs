//! Corrupts sound plans, one way at a time.

use super::{FaultKind, verify};
use crate::form::{BufferId, Callee, Home, Routine};
use crate::memory::Plan;
use crate::memory::lifetimes::Lifetimes;
use crate::tests::planned;

const TRAINING: &str = "
    input x: f32[16, 32]
    input y: i64[16]
    param a: f32[32, 32]
    param b: f32[10, 32]
    optim opt = sgd([a, b])
    zero_grad(opt)
    loss = cross_entropy(linear(tanh(linear(x, a)), b), y)
    backward(loss)
    step(opt)
    output loss = loss";

fn fault(plan: &Plan) -> Option<FaultKind> {
    verify(&plan.stages, &plan.placement, &crate::Target::new(crate::Isa::Avx2, 2))
        .err()
        .map(|fault| fault.kind)
}

#[test]
fn any_two_buffers_that_are_alive_together_may_not_overlap() {
    let sound = planned(TRAINING, 2).plan;
    let lives = Lifetimes::new(&sound.stages).lives;
    let lives: Vec<_> =
        lives.iter().enumerate().filter_map(|(id, life)| Some((id, (*life)?))).collect();
    let mut tried = 0;
    for &(old, older) in &lives {
        for &(new, _) in lives
            .iter()
            .filter(|(id, life)| *id != old && (older.first..older.last).contains(&life.first))
        {
            let mut plan = sound.clone();
            plan.placement.arena_bytes *= 2;
            plan.placement.offsets[new] = plan.placement.offsets[old];
            assert!(
                matches!(fault(&plan), Some(FaultKind::Overlap(..) | FaultKind::Missing(_))),
                "b{new} over b{old}"
            );
            tried += 1;
        }
    }
    assert!(tried > 20 && fault(&sound).is_none());
}

#[test]
fn a_read_after_the_last_use_is_rejected() {
    let mut plan = planned("input x: f32[32, 32]\noutput y = x @ x @ x @ x @ x", 1).plan;
    let [freed, latest] = [0, 2].map(|kernel| plan.stages.kernels[kernel].writes().next().unwrap());
    let last = plan.stages.stages.last_mut().unwrap();
    let operands = last.tasks[0].runs[0].calls[0].operands.iter_mut();
    operands
        .filter(|operand| operand.buffer == Some(latest))
        .for_each(|operand| operand.buffer = Some(freed));
    assert_eq!(fault(&plan), Some(FaultKind::Missing(freed)));
}

#[test]
fn a_read_before_the_write_is_rejected() {
    let mut plan = planned("input x: f32[32, 32]\noutput y = x @ x @ x", 1).plan;
    plan.stages.stages.reverse();
    assert!(matches!(fault(&plan), Some(FaultKind::Missing(_))));
}

#[test]
fn an_access_beyond_its_buffer_or_the_arena_is_rejected() {
    let sound = planned("input x: f32[40]\noutput y = x + 1", 1).plan;
    let output = sound.stages.outputs[0];
    let mut plan = sound.clone();
    plan.stages.buffers[output.index()].bytes -= 4;
    assert_eq!(fault(&plan), Some(FaultKind::OutOfBounds(output)));
    let mut plan = sound;
    plan.placement.arena_bytes = 128;
    assert_eq!(fault(&plan), Some(FaultKind::Unplaced(output)));
}

#[test]
fn a_sum_with_its_own_flip_may_not_run_in_place() {
    let mut plan = planned("state s: f32[64]\nassign(s, s + flip(s, [0]))", 1).plan;
    let stages = &mut plan.stages;
    let (old, sum): (BufferId, BufferId) =
        (stages.kernels[0].reads().next().unwrap(), stages.kernels[0].writes().next().unwrap());
    assert_eq!(stages.buffers[sum.index()].home, Home::Arena);
    stages.buffers[sum.index()].home = stages.buffers[old.index()].home.clone();
    assert!(matches!(fault(&plan), Some(FaultKind::Overlap(..))));
}

#[test]
fn a_check_after_a_write_to_a_variable_is_rejected() {
    let mut plan = planned(TRAINING, 1).plan;
    let is_check = |callee| matches!(callee, Callee::Routine(Routine::Check { .. }));
    let check = plan
        .stages
        .stages
        .iter()
        .position(|stage| is_check(stage.tasks[0].runs[0].calls[0].callee));
    plan.stages.stages[check.unwrap()..].rotate_left(1);
    assert_eq!(fault(&plan), Some(FaultKind::LateCheck));
}

#[test]
fn a_scan_must_have_room_for_every_row_and_for_its_body() {
    let text = "input xs: f32[9, 4, 4]
        h, x = scan([zeros([4, 4])], [xs])
        h, ys = end_scan([h @ h @ x], [h])
        output ys = ys";
    let sound = planned(text, 1).plan;
    let changed = |change: fn(&mut crate::form::Body)| {
        let mut plan = sound.clone();
        change(&mut plan.stages.bodies[0]);
        fault(&plan)
    };
    assert_eq!(changed(|_| {}), None);
    assert!(matches!(changed(|body| body.rounds.length += 1), Some(FaultKind::OutOfBounds(_))));
    let larger = changed(|body| body.plan.placement.arena_bytes += 64);
    assert!(matches!(larger, Some(FaultKind::OutOfBounds(_))));
    let read_only = changed(|body| body.roles.fill(crate::form::Role::Shared));
    assert_eq!(read_only, Some(FaultKind::Malformed));
}

/// A chain of two products with a softmax between them, and the parts of its scratch memory.
fn chained() -> (Plan, Vec<BufferId>) {
    let text = "input x: f32[1024, 16]\nparam w: f32[16, 64]\nparam u: f32[64, 16]
        output y = tanh(softmax(x @ w, 1)) @ u";
    let plan = planned(text, 2).plan;
    let buffers = plan.stages.buffers.iter().enumerate();
    let within = buffers.filter(|(_, buffer)| matches!(buffer.home, Home::Within { .. }));
    let within: Vec<_> = within.map(|(index, _)| BufferId::new(index)).collect();
    assert!(within.len() >= 4 && fault(&plan).is_none());
    (plan, within)
}

#[test]
fn a_block_or_a_nests_working_memory_may_not_be_too_small() {
    let (sound, within) = chained();
    for buffer in within {
        let mut plan = sound.clone();
        plan.stages.buffers[buffer.index()].bytes /= 4;
        assert_eq!(fault(&plan), Some(FaultKind::OutOfBounds(buffer)));
    }
}

#[test]
fn a_block_may_not_lie_on_one_that_is_alive_or_on_another_tasks() {
    let (sound, within) = chained();
    // The first is the product's result, which is alive while the second is written.
    for other in [within[1], within[within.len() - 1]] {
        let mut plan = sound.clone();
        let buffers = &mut plan.stages.buffers;
        buffers[other.index()].home = buffers[within[0].index()].home.clone();
        assert!(matches!(fault(&plan), Some(FaultKind::Overlap(..) | FaultKind::Missing(_))));
    }
}
