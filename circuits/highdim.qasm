// qhybrid circuits export highdim
OPENQASM 3.0;
include "stdgates.inc";
input float[64] x_0;
input float[64] x_1;
input float[64] x_2;
input float[64] x_3;
// qhybrid interface: {"qubits": 4, "observables": [[["IIIX", 1.0]], [["IIXI", 1.0]], [["IXII", 1.0]], [["XIII", 1.0]], [["IIIY", 1.0]], [["IIYI", 1.0]], [["IYII", 1.0]], [["YIII", 1.0]], [["IIIZ", 1.0]], [["IIZI", 1.0]], [["IZII", 1.0]], [["ZIII", 1.0]]]}
gate sxdg _gate_q_0 {
  s _gate_q_0;
  h _gate_q_0;
  s _gate_q_0;
}
gate xx_plus_yy(p0, p1) _gate_q_0, _gate_q_1 {
  rz(p1) _gate_q_0;
  sdg _gate_q_1;
  sx _gate_q_1;
  s _gate_q_1;
  s _gate_q_0;
  cx _gate_q_1, _gate_q_0;
  ry((-0.5)*p0) _gate_q_1;
  ry((-0.5)*p0) _gate_q_0;
  cx _gate_q_1, _gate_q_0;
  sdg _gate_q_0;
  sdg _gate_q_1;
  sxdg _gate_q_1;
  s _gate_q_1;
  rz(-p1) _gate_q_0;
}
qubit[4] q;
h q[0];
h q[1];
h q[2];
h q[3];
rz(x_0) q[0];
ry(x_1) q[0];
rz(x_2) q[0];
rz(x_3) q[1];
ry(x_0) q[1];
rz(x_1) q[1];
rz(x_2) q[2];
ry(x_3) q[2];
rz(x_0) q[2];
rz(x_1) q[3];
ry(x_2) q[3];
rz(x_3) q[3];
xx_plus_yy(-pi/2, 0) q[0], q[1];
xx_plus_yy(-pi/2, 0) q[2], q[3];
xx_plus_yy(-pi/2, 0) q[1], q[2];
rz(x_0) q[0];
ry(x_1) q[0];
rz(x_2) q[0];
rz(x_3) q[1];
ry(x_0) q[1];
rz(x_1) q[1];
rz(x_2) q[2];
ry(x_3) q[2];
rz(x_0) q[2];
rz(x_1) q[3];
ry(x_2) q[3];
rz(x_3) q[3];
