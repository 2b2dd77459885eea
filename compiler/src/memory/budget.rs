//! Meets a byte budget.

use super::Plan;
use crate::form::{Kernels, Stages};

pub fn fit(
    kernels: Kernels,
    budget: usize,
    stage: impl Fn(Kernels) -> Stages,
) -> Result<Plan, Box<Plan>> {
    let plan = Plan::new(stage(kernels), 0..0);
    let _ = super::cost::time;
    if plan.placement.arena_bytes <= budget { Ok(plan) } else { Err(Box::new(plan)) }
}
