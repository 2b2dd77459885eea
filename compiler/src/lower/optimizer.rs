//! An optimizer's variables: its rates, its counts, and the states that its algorithm asks for.

use std::cell::RefCell;

use graphc_ir::compose::Term;
use graphc_ir::graph::Region;
use graphc_ir::optim::{Advance, Update};
use graphc_ir::program::{Declaration, Operand, Optimizer, Program, Rate};
use graphc_ir::{DType, Data, Scalar, TensorType};

use super::accumulator::Gradient;
use super::variables::{Handle, Role, Variables, group_variable, rate_name};

/// The variable that holds a group's learning rate.
pub fn rate(optimizer: &Optimizer, group: usize, variables: &mut Variables) -> Handle {
    match optimizer.groups[group].rate {
        Rate::Declared(declared) => declared.into(),
        Rate::Initially(first) => {
            variables.own(rate_name(&optimizer.name, group), Role::Rate, &[], Scalar::F64(first))
        }
    }
}

/// Updates the parameters of one group that have a gradient, and returns their new values.
pub fn step<'t>(
    program: &Program,
    optimizer: &Optimizer,
    group_index: usize,
    gradients: &[Option<Gradient<'t>>],
    variables: &mut Variables<'t>,
) -> Vec<Term<'t>> {
    const CHECKED: &str = "the builder has checked the options";
    if gradients.iter().all(Option::is_none) {
        return Vec::new();
    }
    let (group, signature) = (&optimizer.groups[group_index], optimizer.algorithm.signature());
    let given = &signature.bind(&group.arguments).expect(CHECKED);
    let rate = rate(optimizer, group_index, variables);
    let rate = variables.read(rate).cast(DType::F64);
    let name = group_variable(&optimizer.name, group_index, "step");
    let counts = count_steps(name, gradients, variables).cast(DType::F64);

    let variables = RefCell::new(variables);
    let read = &|operand| match operand {
        Operand::Declared(id) => variables.borrow().read(id),
        Operand::Local(_) => unreachable!("{CHECKED}"),
    };
    let mut updated = Vec::new();
    for (position, (&param, gradient)) in group.params.iter().zip(gradients).enumerate() {
        let Some(Gradient { sum: gradient, present }) = *gradient else { continue };
        let write = |variable: Handle, new: Term<'t>| {
            let old = variables.borrow().read(variable);
            let new = present.map_or(new, |present| present.select(new, old)).detach();
            variables.borrow_mut().write(variable, new);
            new
        };
        let Declaration { name, ty, .. } = &program[param];
        let advance: Advance = &|what, next| {
            let (name, zero) =
                (format!("{}/{what}/{name}", optimizer.name), Scalar::from_f64(ty.dtype, 0.0));
            let state = variables.borrow_mut().own(name, Role::OptimizerState, &ty.shape, zero);
            let old = variables.borrow().read(state);
            write(state, next(old))
        };
        let value = read(Operand::Declared(param));
        let update = Update { given, value, gradient, rate, counts, position, read, advance };
        updated.push(write(param.into(), optimizer.algorithm.update(&update).expect(CHECKED)));
    }
    updated
}

/// Counts this step for each parameter with a gradient, and returns the counts before it.
fn count_steps<'t>(
    name: String,
    gradients: &[Option<Gradient<'t>>],
    variables: &mut Variables<'t>,
) -> Term<'t> {
    let ty = TensorType::new(DType::I64, &[gradients.len()]);
    let handle = variables.own(name, Role::OptimizerState, &ty.shape, Scalar::I64(0));
    let counts = variables.read(handle);
    let stepped = if gradients.iter().all(Option::is_some) {
        counts.filled(1.0)
    } else {
        let stepped = gradients.iter().map(|gradient| Scalar::I64(gradient.is_some().into()));
        counts.tape.literal(Data::from_scalars(ty, stepped))
    };
    let doubtful = gradients.iter().enumerate().filter_map(|(position, gradient)| {
        let present = gradient.as_ref()?.present?.cast(DType::I64).unsqueeze(0);
        Some((Region::dense(&[position]), present))
    });
    let doubtful: Vec<_> = doubtful.collect();
    let stepped = if doubtful.is_empty() { stepped } else { stepped.assemble(doubtful) };
    variables.write(handle, counts + stepped);
    counts
}
