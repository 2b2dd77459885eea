//! Operations that change only where gradients go.

use super::{Call, Operation, op};
use crate::compose::{Derivative, Term};
use crate::signature::{Result, refuse};

pub fn operations() -> Vec<Operation> {
    vec![
        op("detach", "input", |c| Ok(c.tensor("input")?.detach())).saving_nothing(),
        op("requires_grad", "input", |c| c.float("input")).saving_nothing(),
        op("upstream_gradient", "input", |c| Ok(c.float("input")?.filled(0.0).detach())),
        op("with_gradient", "input, upstream, inputs, gradients", with_gradient),
    ]
}

/// `gradients` are computed from `upstream`, which stands for the result's gradient in any pass.
fn with_gradient<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = call.float("input")?;
    let upstream = call.shaped("upstream", x.dtype(), &x.shape())?.value;
    let (inputs, gradients) = (call.tensors("inputs")?, call.tensors("gradients")?);
    call.require("gradients", gradients.len() == inputs.len(), "one tensor for each of `inputs`")?;
    if let Some((input, gradient)) =
        inputs.iter().zip(&gradients).find(|(input, gradient)| input.ty() != gradient.ty())
    {
        refuse!(Shape, "is given {} as the gradient of {}", gradient.ty(), input.ty());
    }
    let [inputs, gradients] =
        [inputs, gradients].map(|terms| terms.iter().map(|term| term.value).collect());
    Ok(x.differentiated_by(Derivative::Traced { inputs, upstream, gradients }))
}
