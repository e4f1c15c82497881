within GlucoFMU.Parts;
block Organ "A well-mixed space that blood flows through, for one substance"
  constant Real size "Typical concentration";
  constant Real volume "Volume, in dL for glucose and L for insulin";
  constant Real perfusion "Blood flow, in the volume's unit per minute";
  parameter Real cStart "Concentration at the start";
  input Real inflow "What arrives with the blood or is made here, less what is used, per minute";
  output Real outflow = perfusion*c "What leaves with the blood, per minute";
  output Real c(nominal=size) "Concentration";
initial equation
  c = cStart;
equation
  minute*der(c) = (inflow - outflow)/volume;
end Organ;
