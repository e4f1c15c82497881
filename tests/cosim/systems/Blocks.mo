package Blocks "Parts for systems whose solutions are known"
  model Integrator
    input Real u(start=0);
    output Real y;
    parameter Real k(min=-10, max=10) = 1;
    parameter Real y0 = 0;
    parameter Real mass(unit="kg") = 1;
    parameter Real twiceMass(unit="kg") = 2*mass;
  protected
    Real x;
  initial equation
    x = y0;
  equation
    der(x) = k*u/mass;
    y = x;
    annotation (experiment(Tolerance=1e-10));
  end Integrator;

  model Gain
    input Real u(start=0);
    input Integer mode(start=0);
    input Boolean flag(start=false);
    output Real y = k*u + square*u^2 + c + drift*time;
    output Real clock = time;
    output Integer modeOut = mode + shift;
    output Boolean flagOut = flag or forced;
    parameter Real k = 1;
    parameter Real square = 0;
    parameter Real c = 0;
    parameter Real drift = 0;
    parameter Integer shift = 0;
    parameter Boolean forced = false;
    parameter String label = "none";
    output Real isNamed = if label == "named" then 1 else 0;
  end Gain;
end Blocks;
