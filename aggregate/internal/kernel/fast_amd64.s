//go:build !purego

#include "textflag.h"

// AVX2, FMA and F16C. Every length is a positive multiple of what one pass of its loop takes.

// func features(leaf uint32) (ecx uint32)
TEXT ·features(SB), NOSPLIT, $0-12
	MOVL leaf+0(FP), AX
	XORL CX, CX
	CPUID
	MOVL CX, ecx+8(FP)
	RET

// Y gets the sign bit of each float64.
#define SIGNS(Y) \
	VPCMPEQQ Y, Y, Y; \
	VPSLLQ   $63, Y, Y

// Each of these widens values 8i to 8i+7 at SI into Y9 and Y10.
#define WIDEN_F64(i) \
	VMOVUPD (64*i)(SI), Y9; \
	VMOVUPD (64*i+32)(SI), Y10

#define WIDEN_F32(i) \
	VCVTPS2PD (32*i)(SI), Y9; \
	VCVTPS2PD (32*i+16)(SI), Y10

#define WIDEN_F16(i) \
	VCVTPH2PS (16*i)(SI), X9;    \
	VCVTPH2PS (16*i+8)(SI), X10; \
	VCVTPS2PD X9, Y9;            \
	VCVTPS2PD X10, Y10

#define WIDEN_BF16(i) \
	VMOVDQU    (16*i)(SI), X10; \
	VPUNPCKLWD X10, X12, X9;    \
	VPUNPCKHWD X10, X12, X10;   \
	VCVTPS2PD  X9, Y9;          \
	VCVTPS2PD  X10, Y10

#define WEIGH(A, B) \
	VMULPD Y8, Y9, Y9;   \
	VMULPD Y8, Y10, Y10; \
	VADDPD Y9, A, A;     \
	VADDPD Y10, B, B

#define WEIGH_FUSED(A, B) \
	VFMADD231PD Y8, Y9, A; \
	VFMADD231PD Y8, Y10, B

// ADD keeps 32 sums in Y0 to Y7 while it goes through all sources.
// DI, CX: sums and their number. R8, R9: sources and their number. R10: weights. R11: fresh.
// A weight of at most 29 bits times a float32 is exact, so there WEIGH_SHORT may be the fused one.
#define ADD(WIDEN, WEIGH_SHORT, size) \
	SIGNS(Y11); \
	VPXOR X12, X12, X12; \
	XORQ  DX, DX; \
next: \
	TESTQ R11, R11; \
	JZ    resume; \
	VMOVAPD Y11, Y0; \
	VMOVAPD Y11, Y1; \
	VMOVAPD Y11, Y2; \
	VMOVAPD Y11, Y3; \
	VMOVAPD Y11, Y4; \
	VMOVAPD Y11, Y5; \
	VMOVAPD Y11, Y6; \
	VMOVAPD Y11, Y7; \
	JMP   start; \
resume: \
	VMOVUPD 0(DI), Y0; \
	VMOVUPD 32(DI), Y1; \
	VMOVUPD 64(DI), Y2; \
	VMOVUPD 96(DI), Y3; \
	VMOVUPD 128(DI), Y4; \
	VMOVUPD 160(DI), Y5; \
	VMOVUPD 192(DI), Y6; \
	VMOVUPD 224(DI), Y7; \
start: \
	MOVQ R8, BX; \
	XORQ AX, AX; \
source: \
	MOVQ (BX), SI; \
	ADDQ DX, SI; \
	VBROADCASTSD (R10)(AX*8), Y8; \
	TESTL $0xffffff, (R10)(AX*8); \
	JNZ   long; \
	WIDEN(0); WEIGH_SHORT(Y0, Y1); \
	WIDEN(1); WEIGH_SHORT(Y2, Y3); \
	WIDEN(2); WEIGH_SHORT(Y4, Y5); \
	WIDEN(3); WEIGH_SHORT(Y6, Y7); \
weighed: \
	ADDQ $24, BX; \
	INCQ AX; \
	CMPQ AX, R9; \
	JB   source; \
	VMOVUPD Y0, 0(DI); \
	VMOVUPD Y1, 32(DI); \
	VMOVUPD Y2, 64(DI); \
	VMOVUPD Y3, 96(DI); \
	VMOVUPD Y4, 128(DI); \
	VMOVUPD Y5, 160(DI); \
	VMOVUPD Y6, 192(DI); \
	VMOVUPD Y7, 224(DI); \
	ADDQ $256, DI; \
	ADDQ $(32*size), DX; \
	SUBQ $32, CX; \
	JNZ  next; \
	JMP  done; \
long: \
	WIDEN(0); WEIGH(Y0, Y1); \
	WIDEN(1); WEIGH(Y2, Y3); \
	WIDEN(2); WEIGH(Y4, Y5); \
	WIDEN(3); WEIGH(Y6, Y7); \
	JMP weighed; \
done: \
	VZEROUPPER

// func addF64(sums []float64, sources [][]byte, weights []float64, fresh bool)
TEXT ·addF64(SB), NOSPLIT, $0-73
	MOVQ    sums_base+0(FP), DI
	MOVQ    sums_len+8(FP), CX
	MOVQ    sources_base+24(FP), R8
	MOVQ    sources_len+32(FP), R9
	MOVQ    weights_base+48(FP), R10
	MOVBQZX fresh+72(FP), R11
	ADD(WIDEN_F64, WEIGH, 8)
	RET

// func addF32(sums []float64, sources [][]byte, weights []float64, fresh bool)
TEXT ·addF32(SB), NOSPLIT, $0-73
	MOVQ    sums_base+0(FP), DI
	MOVQ    sums_len+8(FP), CX
	MOVQ    sources_base+24(FP), R8
	MOVQ    sources_len+32(FP), R9
	MOVQ    weights_base+48(FP), R10
	MOVBQZX fresh+72(FP), R11
	ADD(WIDEN_F32, WEIGH_FUSED, 4)
	RET

// func addF16(sums []float64, sources [][]byte, weights []float64, fresh bool)
TEXT ·addF16(SB), NOSPLIT, $0-73
	MOVQ    sums_base+0(FP), DI
	MOVQ    sums_len+8(FP), CX
	MOVQ    sources_base+24(FP), R8
	MOVQ    sources_len+32(FP), R9
	MOVQ    weights_base+48(FP), R10
	MOVBQZX fresh+72(FP), R11
	ADD(WIDEN_F16, WEIGH_FUSED, 2)
	RET

// func addBF16(sums []float64, sources [][]byte, weights []float64, fresh bool)
TEXT ·addBF16(SB), NOSPLIT, $0-73
	MOVQ    sums_base+0(FP), DI
	MOVQ    sums_len+8(FP), CX
	MOVQ    sources_base+24(FP), R8
	MOVQ    sources_len+32(FP), R9
	MOVQ    weights_base+48(FP), R10
	MOVBQZX fresh+72(FP), R11
	ADD(WIDEN_BF16, WEIGH_FUSED, 2)
	RET

// Each of these divides the values at offset(SI) by Y8, into Y.
#define DIVIDE(offset, Y) \
	VMOVUPD offset(SI), Y; \
	VDIVPD  Y8, Y, Y

// The product with the rounded reciprocal, corrected by its exact remainder, is the rounded quotient,
// unless it is near the underflow of a float64. That is zero in every narrower type. The signs are
// chosen so that -0 stays -0.
#define DIVIDE_QUICKLY(offset, Y) \
	VMOVUPD      offset(SI), Y6; \
	VMULPD       Y7, Y6, Y; \
	VFMSUB231PD  Y8, Y, Y6; \
	VFNMADD231PD Y7, Y6, Y

// NARROW divides the CX values at SI by Y8, eight at a time into Y0 and Y1. STORE rounds them in
// place and writes them to DI.
#define NARROW(DIVIDE, STORE, size) \
	MOVQ         $0x3ff0000000000000, AX; \
	VMOVQ        AX, X7; \
	VBROADCASTSD X7, Y7; \
	VDIVPD       Y8, Y7, Y7; \
next: \
	DIVIDE(0, Y0); \
	DIVIDE(32, Y1); \
	STORE; \
	VMOVUPD Y0, (SI); \
	VMOVUPD Y1, 32(SI); \
	ADDQ    $64, SI; \
	ADDQ    $(8*size), DI; \
	SUBQ    $8, CX; \
	JNZ     next; \
	VZEROUPPER

#define STORE_F64 \
	VMOVUPD Y0, (DI); \
	VMOVUPD Y1, 32(DI)

#define STORE_F32 \
	VCVTPD2PSY Y0, X2; \
	VCVTPD2PSY Y1, X3; \
	VMOVUPS    X2, (DI); \
	VMOVUPS    X3, 16(DI); \
	VCVTPS2PD  X2, Y0; \
	VCVTPS2PD  X3, Y1

// ROUND rounds Y as roundMagnitude does, and leaves it as float32, which is now exact, in X.
// Y9: the smallest normal value. Y10: the scale. Y11: sign bits. Y12: exponent bits.
#define ROUND(Y, X) \
	VANDPD     Y11, Y, Y4; \
	VANDPD     Y12, Y, Y5; \
	VANDNPD    Y, Y11, Y; \
	VMAXPD     Y9, Y5, Y5; \
	VMULPD     Y10, Y5, Y5; \
	VADDPD     Y5, Y, Y; \
	VSUBPD     Y5, Y, Y; \
	VORPD      Y4, Y, Y; \
	VCVTPD2PSY Y, X

#define ROUND_MASKS \
	SIGNS(Y11); \
	VPCMPEQQ Y12, Y12, Y12; \
	VPSLLQ   $53, Y12, Y12; \
	VPSRLQ   $1, Y12, Y12

#define STORE_F16 \
	ROUND(Y0, X2); \
	ROUND(Y1, X3); \
	VINSERTF128 $1, X3, Y2, Y2; \
	VCVTPS2PH   $0, Y2, (DI)

#define STORE_BF16 \
	ROUND(Y0, X2); \
	ROUND(Y1, X3); \
	VPSRLD    $16, X2, X2; \
	VPSRLD    $16, X3, X3; \
	VPACKUSDW X3, X2, X2; \
	VMOVDQU   X2, (DI)

// func narrowF64(data []byte, values []float64, divisor float64)
TEXT ·narrowF64(SB), NOSPLIT, $0-56
	MOVQ         data_base+0(FP), DI
	MOVQ         values_base+24(FP), SI
	MOVQ         values_len+32(FP), CX
	VBROADCASTSD divisor+48(FP), Y8
	NARROW(DIVIDE, STORE_F64, 8)
	RET

// func narrowF32(data []byte, values []float64, divisor float64)
TEXT ·narrowF32(SB), NOSPLIT, $0-56
	MOVQ         data_base+0(FP), DI
	MOVQ         values_base+24(FP), SI
	MOVQ         values_len+32(FP), CX
	VBROADCASTSD divisor+48(FP), Y8
	NARROW(DIVIDE_QUICKLY, STORE_F32, 4)
	RET

// func narrowF16(data []byte, values []float64, divisor, smallest, scale float64)
TEXT ·narrowF16(SB), NOSPLIT, $0-72
	MOVQ         data_base+0(FP), DI
	MOVQ         values_base+24(FP), SI
	MOVQ         values_len+32(FP), CX
	VBROADCASTSD divisor+48(FP), Y8
	VBROADCASTSD smallest+56(FP), Y9
	VBROADCASTSD scale+64(FP), Y10
	ROUND_MASKS
	NARROW(DIVIDE_QUICKLY, STORE_F16, 2)
	RET

// func narrowBF16(data []byte, values []float64, divisor, smallest, scale float64)
TEXT ·narrowBF16(SB), NOSPLIT, $0-72
	MOVQ         data_base+0(FP), DI
	MOVQ         values_base+24(FP), SI
	MOVQ         values_len+32(FP), CX
	VBROADCASTSD divisor+48(FP), Y8
	VBROADCASTSD smallest+56(FP), Y9
	VBROADCASTSD scale+64(FP), Y10
	ROUND_MASKS
	NARROW(DIVIDE_QUICKLY, STORE_BF16, 2)
	RET

#define CARRY(offset, Y) \
	VPAND  offset(SI), Y8, Y4; \
	VPADDQ Y9, Y4, Y4; \
	VPOR   Y4, Y, Y

// func carries(data []byte, special, lowest uint64) uint64
TEXT ·carries(SB), NOSPLIT, $0-48
	MOVQ         data_base+0(FP), SI
	MOVQ         data_len+8(FP), CX
	VPBROADCASTQ special+24(FP), Y8
	VPBROADCASTQ lowest+32(FP), Y9
	VPXOR        Y0, Y0, Y0
	VPXOR        Y1, Y1, Y1

next:
	CARRY(0, Y0)
	CARRY(32, Y1)
	CARRY(64, Y0)
	CARRY(96, Y1)
	ADDQ         $128, SI
	SUBQ         $128, CX
	JNZ          next
	VPOR         Y1, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPOR         X1, X0, X0
	VPEXTRQ      $1, X0, AX
	VMOVQ        X0, BX
	ORQ          BX, AX
	MOVQ         AX, ret+40(FP)
	VZEROUPPER
	RET

#define SQUARE(offset, Y) \
	VMOVUPD offset(SI), Y4; \
	VMULPD  Y4, Y4, Y4; \
	VADDPD  Y4, Y, Y

// func addSquares(s *Squares, values []float64)
TEXT ·addSquares(SB), NOSPLIT, $0-32
	MOVQ    s+0(FP), DI
	MOVQ    values_base+8(FP), SI
	MOVQ    values_len+16(FP), CX
	VMOVUPD 0(DI), Y0
	VMOVUPD 32(DI), Y1
	VMOVUPD 64(DI), Y2
	VMOVUPD 96(DI), Y3

next:
	SQUARE(0, Y0)
	SQUARE(32, Y1)
	SQUARE(64, Y2)
	SQUARE(96, Y3)
	ADDQ    $128, SI
	SUBQ    $16, CX
	JNZ     next
	VMOVUPD Y0, 0(DI)
	VMOVUPD Y1, 32(DI)
	VMOVUPD Y2, 64(DI)
	VMOVUPD Y3, 96(DI)
	VZEROUPPER
	RET

#define DIFFERENCE(offset, Y) \
	VMOVUPD offset(SI), Y4; \
	VSUBPD  offset(BX), Y4, Y4; \
	VMULPD  Y4, Y4, Y4; \
	VADDPD  Y4, Y, Y

// func addDifferences(s *Squares, a, b []float64)
TEXT ·addDifferences(SB), NOSPLIT, $0-56
	MOVQ    s+0(FP), DI
	MOVQ    a_base+8(FP), SI
	MOVQ    a_len+16(FP), CX
	MOVQ    b_base+32(FP), BX
	VMOVUPD 0(DI), Y0
	VMOVUPD 32(DI), Y1
	VMOVUPD 64(DI), Y2
	VMOVUPD 96(DI), Y3

next:
	DIFFERENCE(0, Y0)
	DIFFERENCE(32, Y1)
	DIFFERENCE(64, Y2)
	DIFFERENCE(96, Y3)
	ADDQ    $128, SI
	ADDQ    $128, BX
	SUBQ    $16, CX
	JNZ     next
	VMOVUPD Y0, 0(DI)
	VMOVUPD Y1, 32(DI)
	VMOVUPD Y2, 64(DI)
	VMOVUPD Y3, 96(DI)
	VZEROUPPER
	RET

#define EXCHANGE(offset) \
	VMOVUPD offset(SI), Y0; \
	VMOVUPD offset(DI), Y1; \
	VMINPD  Y1, Y0, Y2; \
	VMAXPD  Y1, Y0, Y3; \
	VMOVUPD Y2, offset(SI); \
	VMOVUPD Y3, offset(DI)

// func exchange(table []float64, width int, pairs [][2]uint32)
TEXT ·exchange(SB), NOSPLIT, $0-56
	MOVQ table_base+0(FP), R8
	MOVQ width+24(FP), R9
	MOVQ pairs_base+32(FP), BX
	MOVQ pairs_len+40(FP), DX
	SHLQ $3, R9

pair:
	MOVL  (BX), SI
	MOVL  4(BX), DI
	IMULQ R9, SI
	IMULQ R9, DI
	ADDQ  R8, SI
	ADDQ  R8, DI
	MOVQ  R9, CX

next:
	EXCHANGE(0)
	EXCHANGE(32)
	EXCHANGE(64)
	EXCHANGE(96)
	ADDQ $128, SI
	ADDQ $128, DI
	SUBQ $128, CX
	JNZ  next
	ADDQ $8, BX
	DECQ DX
	JNZ  pair
	VZEROUPPER
	RET
