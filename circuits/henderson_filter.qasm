// qhybrid circuits export henderson_filter
OPENQASM 3.0;
include "stdgates.inc";
def sign(float v) -> float { if (v > 0) return 1; if (v < 0) return -1; return 0; }
def abs(float v) -> float { if (v < 0) return -v; return v; }
input float[64] x_0;
input float[64] x_1;
input float[64] x_2;
input float[64] x_3;
input float[64] x_4;
input float[64] x_5;
input float[64] x_6;
input float[64] x_7;
input float[64] x_8;
gate unitary _gate_q_0, _gate_q_1 {
  U(pi/2, pi/2, -pi) _gate_q_0;
  U(pi/4, -pi/2, 0) _gate_q_1;
  cx _gate_q_0, _gate_q_1;
  U(pi/4, -pi/2, pi/2) _gate_q_0;
  U(pi/2, -pi/4, 0) _gate_q_1;
  cx _gate_q_0, _gate_q_1;
  U(pi/4, -pi, pi/2) _gate_q_0;
  U(pi/3, 2.5261129449194053, -0.6154797086703869) _gate_q_1;
  cx _gate_q_0, _gate_q_1;
  U(pi/2, 0, -pi/2) _gate_q_0;
  U(pi/2, -pi/4, -pi) _gate_q_1;
}
qubit[9] q;
rx((pi/2)*(sign(x_0) + abs(sign(x_0)))) q[0];
rx((pi/2)*(sign(x_1) + abs(sign(x_1)))) q[1];
rx((pi/2)*(sign(x_2) + abs(sign(x_2)))) q[2];
rx((pi/2)*(sign(x_3) + abs(sign(x_3)))) q[3];
rx((pi/2)*(sign(x_4) + abs(sign(x_4)))) q[4];
rx((pi/2)*(sign(x_5) + abs(sign(x_5)))) q[5];
rx((pi/2)*(sign(x_6) + abs(sign(x_6)))) q[6];
rx((pi/2)*(sign(x_7) + abs(sign(x_7)))) q[7];
rx((pi/2)*(sign(x_8) + abs(sign(x_8)))) q[8];
cx q[3], q[0];
cu(0.662846390572469, 3.95280309438121, 5.82548386532068, 2.766971268127765) q[1], q[4];
swap q[6], q[8];
swap q[1], q[7];
rx(5.997868964330948) q[6];
unitary q[6], q[7];
cx q[8], q[1];
swap q[2], q[6];
cx q[5], q[1];
h q[0];
unitary q[4], q[8];
swap q[1], q[3];
swap q[0], q[2];
ry(3.1409380316828077) q[7];
ry(2.6717902478438917) q[7];
U(3.896916049018153, 6.252375740920343, 5.962388955709969) q[8];
unitary q[5], q[6];
rz(2.8905488599462985) q[5];
cu(4.76095074766721, 3.125398971745473, 3.325766387859835, 4.937237169316811) q[6], q[3];
cu(2.6053595402076226, 4.614896386627727, 4.468242482290601, 5.856303728343588) q[5], q[7];
swap q[4], q[5];
