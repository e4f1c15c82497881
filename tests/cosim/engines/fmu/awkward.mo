model Awkward "Has what trips an FMU: array temporaries, a string, asserts and a time event"
  function total
    input Real parts[:];
    output Real y;
  algorithm
    y := sum(parts .* fill(1.0, size(parts, 1)));
    annotation (Inline=false);
  end total;
  input Real insulin(unit="U/min", start=0);
  input Real carbs(unit="g/min", start=0);
  output Real plasmaGlucose(unit="mg/dL");
  parameter Real fastingGlucose = 100;
  parameter Real ceiling = 1000;
  parameter String label = "sweet";
  Real G;
  discrete Real ticks(start=0, fixed=true);
initial equation
  G = fastingGlucose;
equation
  assert(fastingGlucose < 300, "no steady state above 300 mg/dL");
  assert(G < ceiling, "too " + label);
  60*der(G) = (fastingGlucose - G)/50 + total({carbs*i/55 for i in 1:10}) - 10*insulin;
  when sample(0, 3600) then
    ticks = pre(ticks) + 1;
  end when;
  plasmaGlucose = G;
end Awkward;
