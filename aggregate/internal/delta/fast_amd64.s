//go:build !purego

#include "textflag.h"

// AVX2 and F16C. Every length is a positive multiple of what one pass of its loop takes.

// transpose4 swaps the rows and columns of four values of four bytes.
DATA transpose4<>+0(SB)/8, $0x0d0905010c080400
DATA transpose4<>+8(SB)/8, $0x0f0b07030e0a0602
GLOBL transpose4<>(SB), RODATA|NOPTR, $16

// evenFirst puts the even bytes before the odd ones, and alternate undoes that.
DATA evenFirst<>+0(SB)/8, $0x0e0c0a0806040200
DATA evenFirst<>+8(SB)/8, $0x0f0d0b0907050301
GLOBL evenFirst<>(SB), RODATA|NOPTR, $16

DATA alternate<>+0(SB)/8, $0x0b030a0209010800
DATA alternate<>+8(SB)/8, $0x0f070e060d050c04
GLOBL alternate<>(SB), RODATA|NOPTR, $16

// mixHalves takes 32-bit words from a register's halves in turn, and unmixHalves undoes that.
DATA mixHalves<>+0(SB)/8, $0x0703060205010400
GLOBL mixHalves<>(SB), RODATA|NOPTR, $8

DATA unmixHalves<>+0(SB)/8, $0x0705030106040200
GLOBL unmixHalves<>(SB), RODATA|NOPTR, $8

// In the loops over planes, DI is in the first plane, and R9 the size of a plane. SI and CX are the values
// and their bytes. BX is the base, which moves on by R8. Y15 has the bits to flip.
#define NEXT_VALUES(planeBytes) \
	ADDQ $planeBytes, DI; \
	ADDQ $32, SI;         \
	ADDQ R8, BX;          \
	SUBQ $32, CX;         \
	JNZ  next;            \
	VZEROUPPER;           \
	RET

// func split4(planes, values, base []byte, advance, planeSize int, flip uint32)
TEXT ·split4(SB), NOSPLIT, $0-92
	MOVQ planes_base+0(FP), DI
	MOVQ values_base+24(FP), SI
	MOVQ values_len+32(FP), CX
	MOVQ base_base+48(FP), BX
	MOVQ advance+72(FP), R8
	MOVQ planeSize+80(FP), R9
	MOVL flip+88(FP), AX
	VMOVD AX, X15
	VPBROADCASTD X15, Y15
	VBROADCASTI128 transpose4<>(SB), Y14
	VPMOVZXBD mixHalves<>(SB), Y13
	LEAQ (R9)(R9*2), R10

next:
	VMOVDQU (SI), Y0
	VPSUBD (BX), Y0, Y0
	VPSRAD $31, Y0, Y1
	VPAND Y15, Y1, Y1
	VPADDD Y0, Y0, Y0
	VPXOR Y1, Y0, Y0
	VPSHUFB Y14, Y0, Y0
	VPERMD Y0, Y13, Y0
	VEXTRACTI128 $1, Y0, X1
	VMOVQ X0, (DI)
	VMOVHPS X0, (DI)(R9*1)
	VMOVQ X1, (DI)(R9*2)
	VMOVHPS X1, (DI)(R10*1)
	NEXT_VALUES(8)

// func join4(planes, values, base []byte, advance, planeSize int, flip uint32)
TEXT ·join4(SB), NOSPLIT, $0-92
	MOVQ planes_base+0(FP), DI
	MOVQ values_base+24(FP), SI
	MOVQ values_len+32(FP), CX
	MOVQ base_base+48(FP), BX
	MOVQ advance+72(FP), R8
	MOVQ planeSize+80(FP), R9
	MOVL flip+88(FP), AX
	VMOVD AX, X15
	VPBROADCASTD X15, Y15
	VBROADCASTI128 transpose4<>(SB), Y14
	VPMOVZXBD unmixHalves<>(SB), Y13
	LEAQ (R9)(R9*2), R10

next:
	VMOVQ (DI), X0
	VMOVHPS (DI)(R9*1), X0, X0
	VMOVQ (DI)(R9*2), X1
	VMOVHPS (DI)(R10*1), X1, X1
	VINSERTI128 $1, X1, Y0, Y0
	VPERMD Y0, Y13, Y0
	VPSHUFB Y14, Y0, Y0
	VPSLLD $31, Y0, Y1 // the sign
	VPSRAD $31, Y1, Y2
	VPAND Y15, Y2, Y2
	VPXOR Y2, Y0, Y0
	VPSRLD $1, Y0, Y0
	VPOR Y1, Y0, Y0
	VPADDD (BX), Y0, Y0
	VMOVDQU Y0, (SI)
	NEXT_VALUES(8)

// func split2(planes, values, base []byte, advance, planeSize int, flip uint32)
TEXT ·split2(SB), NOSPLIT, $0-92
	MOVQ planes_base+0(FP), DI
	MOVQ values_base+24(FP), SI
	MOVQ values_len+32(FP), CX
	MOVQ base_base+48(FP), BX
	MOVQ advance+72(FP), R8
	MOVQ planeSize+80(FP), R9
	MOVL flip+88(FP), AX
	VMOVD AX, X15
	VPBROADCASTW X15, Y15
	VBROADCASTI128 evenFirst<>(SB), Y14

next:
	VMOVDQU (SI), Y0
	VPSUBW (BX), Y0, Y0
	VPSRAW $15, Y0, Y1
	VPAND Y15, Y1, Y1
	VPADDW Y0, Y0, Y0
	VPXOR Y1, Y0, Y0
	VPSHUFB Y14, Y0, Y0
	VPERMQ $0xd8, Y0, Y0
	VMOVDQU X0, (DI)
	VEXTRACTI128 $1, Y0, (DI)(R9*1)
	NEXT_VALUES(16)

// func join2(planes, values, base []byte, advance, planeSize int, flip uint32)
TEXT ·join2(SB), NOSPLIT, $0-92
	MOVQ planes_base+0(FP), DI
	MOVQ values_base+24(FP), SI
	MOVQ values_len+32(FP), CX
	MOVQ base_base+48(FP), BX
	MOVQ advance+72(FP), R8
	MOVQ planeSize+80(FP), R9
	MOVL flip+88(FP), AX
	VMOVD AX, X15
	VPBROADCASTW X15, Y15
	VBROADCASTI128 alternate<>(SB), Y14

next:
	VMOVDQU (DI), X0
	VINSERTI128 $1, (DI)(R9*1), Y0, Y0
	VPERMQ $0xd8, Y0, Y0
	VPSHUFB Y14, Y0, Y0
	VPSLLW $15, Y0, Y1 // the sign
	VPSRAW $15, Y1, Y2
	VPAND Y15, Y2, Y2
	VPXOR Y2, Y0, Y0
	VPSRLW $1, Y0, Y0
	VPOR Y1, Y0, Y0
	VPADDW (BX), Y0, Y0
	VMOVDQU Y0, (SI)
	NEXT_VALUES(16)

// Each LOAD widens eight values to float32, and each STORE narrows those in Y0 to SI.
#define LOAD_F32(from, Y) VMOVUPS (from), Y
#define LOAD_F16(from, Y) VCVTPH2PS (from), Y
#define LOAD_BF16(from, Y) \
	VPMOVZXWD (from), Y; \
	VPSLLD    $16, Y, Y

#define STORE_F32 VMOVUPS Y0, (SI)
#define STORE_F16 VCVTPS2PH $0, Y0, (SI)

// Adding 0x7fff and the last bit that is kept rounds to nearest, with ties to even.
#define STORE_BF16 \
	VPSLLD       $15, Y0, Y1; \
	VPSRLD       $31, Y1, Y1; \
	VPADDD       Y15, Y0, Y0; \
	VPADDD       Y1, Y0, Y0;  \
	VPSRLD       $16, Y0, Y0; \
	VEXTRACTI128 $1, Y0, X1;  \
	VPACKUSDW    X1, X0, X0;  \
	VMOVDQU      X0, (SI)

// In the loops over floats, DI and CX are the float32 values and their bytes. SI and BX are a and b.
#define NEXT_FLOATS(size) \
	ADDQ $(8*size), SI; \
	ADDQ $(8*size), BX; \
	ADDQ $32, DI;       \
	SUBQ $32, CX;       \
	JNZ  next;          \
	VZEROUPPER;         \
	RET

// SUBTRACT sets floats = a - b.
#define SUBTRACT(LOAD, size) \
next: \
	LOAD(SI, Y0);       \
	LOAD(BX, Y1);       \
	VSUBPS  Y1, Y0, Y0; \
	VMOVUPS Y0, (DI);   \
	NEXT_FLOATS(size)

// ADD sets a = b + floats.
#define ADD(LOAD, STORE, size) \
	VPCMPEQD Y15, Y15, Y15; \
	VPSRLD   $17, Y15, Y15; \
next: \
	LOAD(BX, Y0);        \
	VADDPS (DI), Y0, Y0; \
	STORE;               \
	NEXT_FLOATS(size)

// func subtractF32(floats, a, b []byte)
TEXT ·subtractF32(SB), NOSPLIT, $0-72
	MOVQ floats_base+0(FP), DI
	MOVQ floats_len+8(FP), CX
	MOVQ a_base+24(FP), SI
	MOVQ b_base+48(FP), BX
	SUBTRACT(LOAD_F32, 4)

// func addF32(floats, a, b []byte)
TEXT ·addF32(SB), NOSPLIT, $0-72
	MOVQ floats_base+0(FP), DI
	MOVQ floats_len+8(FP), CX
	MOVQ a_base+24(FP), SI
	MOVQ b_base+48(FP), BX
	ADD(LOAD_F32, STORE_F32, 4)

// func subtractF16(floats, a, b []byte)
TEXT ·subtractF16(SB), NOSPLIT, $0-72
	MOVQ floats_base+0(FP), DI
	MOVQ floats_len+8(FP), CX
	MOVQ a_base+24(FP), SI
	MOVQ b_base+48(FP), BX
	SUBTRACT(LOAD_F16, 2)

// func addF16(floats, a, b []byte)
TEXT ·addF16(SB), NOSPLIT, $0-72
	MOVQ floats_base+0(FP), DI
	MOVQ floats_len+8(FP), CX
	MOVQ a_base+24(FP), SI
	MOVQ b_base+48(FP), BX
	ADD(LOAD_F16, STORE_F16, 2)

// func subtractBF16(floats, a, b []byte)
TEXT ·subtractBF16(SB), NOSPLIT, $0-72
	MOVQ floats_base+0(FP), DI
	MOVQ floats_len+8(FP), CX
	MOVQ a_base+24(FP), SI
	MOVQ b_base+48(FP), BX
	SUBTRACT(LOAD_BF16, 2)

// func addBF16(floats, a, b []byte)
TEXT ·addBF16(SB), NOSPLIT, $0-72
	MOVQ floats_base+0(FP), DI
	MOVQ floats_len+8(FP), CX
	MOVQ a_base+24(FP), SI
	MOVQ b_base+48(FP), BX
	ADD(LOAD_BF16, STORE_BF16, 2)

// func peakOfBlock(block *[4 * Block]byte) uint32
TEXT ·peakOfBlock(SB), NOSPLIT, $0-12
	MOVQ block+0(FP), SI
	VPCMPEQD Y15, Y15, Y15
	VPSRLD $1, Y15, Y15 // all but the sign
	VPXOR Y0, Y0, Y0
	VPXOR Y1, Y1, Y1
	MOVQ $16, CX

next:
	VPAND (SI), Y15, Y2
	VPAND 32(SI), Y15, Y3
	VPMAXSD Y2, Y0, Y0
	VPMAXSD Y3, Y1, Y1
	ADDQ $64, SI
	DECQ CX
	JNZ next
	VPMAXSD Y1, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPMAXSD X1, X0, X0
	VPSHUFD $0x4e, X0, X1
	VPMAXSD X1, X0, X0
	VPSHUFD $0xb1, X0, X1
	VPMAXSD X1, X0, X0
	VMOVD X0, AX
	MOVL AX, ret+8(FP)
	VZEROUPPER
	RET

#define ROUND(i, Y) \
	VMULPS    (32*i)(SI), Y15, Y; \
	VCVTPS2DQ Y, Y

// func roundBlock(codes *[Block]byte, block *[4 * Block]byte, factor float32, levels uint32)
TEXT ·roundBlock(SB), NOSPLIT, $0-24
	MOVQ codes+0(FP), DI
	MOVQ block+8(FP), SI
	VBROADCASTSS factor+16(FP), Y15
	MOVL levels+20(FP), AX
	VMOVD AX, X14
	VPBROADCASTB X14, Y14
	VPMOVZXBD mixHalves<>(SB), Y13
	MOVQ $8, CX

next:
	ROUND(0, Y0)
	ROUND(1, Y1)
	ROUND(2, Y2)
	ROUND(3, Y3)
	VPACKSSDW Y1, Y0, Y0
	VPACKSSDW Y3, Y2, Y2
	VPACKSSWB Y2, Y0, Y0
	VPERMD Y0, Y13, Y0
	VPADDB Y14, Y0, Y0
	VMOVDQU Y0, (DI)
	ADDQ $128, SI
	ADDQ $32, DI
	DECQ CX
	JNZ next
	VZEROUPPER
	RET

#define EXPAND(i, Y) \
	VPMOVZXBD (8*i)(DI), Y; \
	VPSUBD    Y14, Y, Y;    \
	VCVTDQ2PS Y, Y;         \
	VMULPS    Y15, Y, Y;    \
	VMOVUPS   Y, (32*i)(SI)

// func expandBlock(codes *[Block]byte, block *[4 * Block]byte, factor float32, levels uint32)
TEXT ·expandBlock(SB), NOSPLIT, $0-24
	MOVQ codes+0(FP), DI
	MOVQ block+8(FP), SI
	VBROADCASTSS factor+16(FP), Y15
	MOVL levels+20(FP), AX
	VMOVD AX, X14
	VPBROADCASTD X14, Y14
	MOVQ $8, CX

next:
	EXPAND(0, Y0)
	EXPAND(1, Y1)
	EXPAND(2, Y2)
	EXPAND(3, Y3)
	ADDQ $128, SI
	ADDQ $32, DI
	DECQ CX
	JNZ next
	VZEROUPPER
	RET
