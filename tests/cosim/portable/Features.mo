model Features "Small problems with closed forms"
  input Real u(start=2, unit="mg/dL") "A \"quoted\" <input> ??/ */ 100% µ";
  input Boolean isHeld(start=false);
  output Integer level = if isHeld then 7 else 0;
  input Real follower = 3*k;
  parameter Real k(min=0, max=5, unit="1/min") = 0.05;
  parameter Real most = 1e9, square = 4;
  parameter Integer n = 2;
  parameter Boolean isOn = true;
  parameter Real r(fixed=false, start=1), first(fixed=false);
  output Real x(start=100, fixed=true, nominal=100) "Decays to 50, and is put back to 100";
  output Real y = if isOn then n*u*x else 0;
  Real capped(start=0, fixed=true, nominal=1) "Meets a wall, and slides along it";
  Real clock(nominal=1), root(start=0, fixed=true), free(start=1);
  Real z(start=0, fixed=true) "The area under x", ramp(start=0, fixed=true);
  discrete Real laps(start=0, fixed=true), ticks(start=0, fixed=true), edges(start=0, fixed=true);
initial equation
  exp(r) + r*r = square + exp(2);
  first = u;
  clock = time;
equation
  60*der(x) = -k*x;
  60*der(capped) = if capped > 3 then -1 else 1;
  der(clock) = 1;
  der(root) = sqrt(root);
  der(z) = x;
  der(ramp) = time/3600;
  free^3 + free = u;
  when x < 50 then
    reinit(x, 100);
    laps = pre(laps) + 1;
  end when;
  when sample(0, 600) then
    ticks = pre(ticks) + 1;
  end when;
  when u > 5 then
    edges = pre(edges) + 1;
  end when;
  assert(laps < most, "Over 100% of the \"laps\" ≥ #1 */");
end Features;
