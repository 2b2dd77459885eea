//! The encodings of each operation on lanes.

use iced_x86::Code as X;

/// One operation for AVX2 and for AVX-512, each with lanes of four bytes and of eight.
pub type Forms = [X; 4];

pub const ADD: Forms = [
    X::VEX_Vaddps_ymm_ymm_ymmm256,
    X::VEX_Vaddpd_ymm_ymm_ymmm256,
    X::EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er,
    X::EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er,
];
pub const SUB: Forms = [
    X::VEX_Vsubps_ymm_ymm_ymmm256,
    X::VEX_Vsubpd_ymm_ymm_ymmm256,
    X::EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er,
    X::EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er,
];
pub const MUL: Forms = [
    X::VEX_Vmulps_ymm_ymm_ymmm256,
    X::VEX_Vmulpd_ymm_ymm_ymmm256,
    X::EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er,
    X::EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er,
];
pub const DIV: Forms = [
    X::VEX_Vdivps_ymm_ymm_ymmm256,
    X::VEX_Vdivpd_ymm_ymm_ymmm256,
    X::EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er,
    X::EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er,
];
pub const LARGER: Forms = [
    X::VEX_Vmaxps_ymm_ymm_ymmm256,
    X::VEX_Vmaxpd_ymm_ymm_ymmm256,
    X::EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae,
    X::EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae,
];
pub const SMALLER: Forms = [
    X::VEX_Vminps_ymm_ymm_ymmm256,
    X::VEX_Vminpd_ymm_ymm_ymmm256,
    X::EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae,
    X::EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae,
];
pub const AND: Forms = [
    X::VEX_Vandps_ymm_ymm_ymmm256,
    X::VEX_Vandpd_ymm_ymm_ymmm256,
    X::EVEX_Vandps_zmm_k1z_zmm_zmmm512b32,
    X::EVEX_Vandpd_zmm_k1z_zmm_zmmm512b64,
];
pub const OR: Forms = [
    X::VEX_Vorps_ymm_ymm_ymmm256,
    X::VEX_Vorpd_ymm_ymm_ymmm256,
    X::EVEX_Vorps_zmm_k1z_zmm_zmmm512b32,
    X::EVEX_Vorpd_zmm_k1z_zmm_zmmm512b64,
];
pub const XOR: Forms = [
    X::VEX_Vxorps_ymm_ymm_ymmm256,
    X::VEX_Vxorpd_ymm_ymm_ymmm256,
    X::EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32,
    X::EVEX_Vxorpd_zmm_k1z_zmm_zmmm512b64,
];
pub const AND_NOT: Forms = [
    X::VEX_Vandnps_ymm_ymm_ymmm256,
    X::VEX_Vandnpd_ymm_ymm_ymmm256,
    X::EVEX_Vandnps_zmm_k1z_zmm_zmmm512b32,
    X::EVEX_Vandnpd_zmm_k1z_zmm_zmmm512b64,
];
pub const ADD_INTEGERS: Forms = [
    X::VEX_Vpaddd_ymm_ymm_ymmm256,
    X::VEX_Vpaddq_ymm_ymm_ymmm256,
    X::EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32,
    X::EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64,
];
pub const SUB_INTEGERS: Forms = [
    X::VEX_Vpsubd_ymm_ymm_ymmm256,
    X::VEX_Vpsubq_ymm_ymm_ymmm256,
    X::EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32,
    X::EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64,
];
pub const MUL_INTEGERS: Forms = [
    X::VEX_Vpmulld_ymm_ymm_ymmm256,
    X::INVALID,
    X::EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32,
    X::EVEX_Vpmullq_zmm_k1z_zmm_zmmm512b64,
];
pub const SCALE: Forms = [
    X::INVALID,
    X::INVALID,
    X::EVEX_Vscalefps_zmm_k1z_zmm_zmmm512b32_er,
    X::EVEX_Vscalefpd_zmm_k1z_zmm_zmmm512b64_er,
];
pub const SHIFT_LEFT: Forms = [
    X::VEX_Vpslld_ymm_ymm_imm8,
    X::VEX_Vpsllq_ymm_ymm_imm8,
    X::EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8,
    X::EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8,
];
pub const SHIFT_RIGHT: Forms = [
    X::VEX_Vpsrld_ymm_ymm_imm8,
    X::VEX_Vpsrlq_ymm_ymm_imm8,
    X::EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8,
    X::EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8,
];
pub const ROTATE_LEFT: Forms = [
    X::INVALID,
    X::INVALID,
    X::EVEX_Vprold_zmm_k1z_zmmm512b32_imm8,
    X::EVEX_Vprolq_zmm_k1z_zmmm512b64_imm8,
];
pub const SQRT: Forms = [
    X::VEX_Vsqrtps_ymm_ymmm256,
    X::VEX_Vsqrtpd_ymm_ymmm256,
    X::EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er,
    X::EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er,
];
pub const ROUND: Forms = [
    X::VEX_Vroundps_ymm_ymmm256_imm8,
    X::VEX_Vroundpd_ymm_ymmm256_imm8,
    X::EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae,
    X::EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae,
];
pub const CONVERT: Forms =
    [X::VEX_Vcvtdq2ps_ymm_ymmm256, X::INVALID, X::EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er, X::INVALID];
pub const COMPARE: Forms = [
    X::VEX_Vcmpps_ymm_ymm_ymmm256_imm8,
    X::VEX_Vcmppd_ymm_ymm_ymmm256_imm8,
    X::EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae,
    X::EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae,
];
pub const EQUAL_INTEGERS: Forms = [
    X::VEX_Vpcmpeqd_ymm_ymm_ymmm256,
    X::VEX_Vpcmpeqq_ymm_ymm_ymmm256,
    X::EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32,
    X::EVEX_Vpcmpeqq_kr_k1_zmm_zmmm512b64,
];
pub const GREATER_INTEGERS: Forms = [
    X::VEX_Vpcmpgtd_ymm_ymm_ymmm256,
    X::VEX_Vpcmpgtq_ymm_ymm_ymmm256,
    X::EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32,
    X::EVEX_Vpcmpgtq_kr_k1_zmm_zmmm512b64,
];
pub const BLEND: Forms = [
    X::VEX_Vblendvps_ymm_ymm_ymmm256_ymm,
    X::VEX_Vblendvpd_ymm_ymm_ymmm256_ymm,
    X::EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32,
    X::EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64,
];
pub const LOGIC: Forms = [
    X::INVALID,
    X::INVALID,
    X::EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8,
    X::EVEX_Vpternlogq_zmm_k1z_zmm_zmmm512b64_imm8,
];

/// The orders 132, 213 and 231 of each fused multiply-add.
pub const MUL_ADD: [Forms; 3] = [
    [
        X::VEX_Vfmadd132ps_ymm_ymm_ymmm256,
        X::VEX_Vfmadd132pd_ymm_ymm_ymmm256,
        X::EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er,
        X::EVEX_Vfmadd132pd_zmm_k1z_zmm_zmmm512b64_er,
    ],
    [
        X::VEX_Vfmadd213ps_ymm_ymm_ymmm256,
        X::VEX_Vfmadd213pd_ymm_ymm_ymmm256,
        X::EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
        X::EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er,
    ],
    [
        X::VEX_Vfmadd231ps_ymm_ymm_ymmm256,
        X::VEX_Vfmadd231pd_ymm_ymm_ymmm256,
        X::EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
        X::EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er,
    ],
];
pub const NEG_MUL_ADD: [Forms; 3] = [
    [
        X::VEX_Vfnmadd132ps_ymm_ymm_ymmm256,
        X::VEX_Vfnmadd132pd_ymm_ymm_ymmm256,
        X::EVEX_Vfnmadd132ps_zmm_k1z_zmm_zmmm512b32_er,
        X::EVEX_Vfnmadd132pd_zmm_k1z_zmm_zmmm512b64_er,
    ],
    [
        X::VEX_Vfnmadd213ps_ymm_ymm_ymmm256,
        X::VEX_Vfnmadd213pd_ymm_ymm_ymmm256,
        X::EVEX_Vfnmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
        X::EVEX_Vfnmadd213pd_zmm_k1z_zmm_zmmm512b64_er,
    ],
    [
        X::VEX_Vfnmadd231ps_ymm_ymm_ymmm256,
        X::VEX_Vfnmadd231pd_ymm_ymm_ymmm256,
        X::EVEX_Vfnmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
        X::EVEX_Vfnmadd231pd_zmm_k1z_zmm_zmmm512b64_er,
    ],
];
