within GlucoFMU.Parts;
block Organ "A well-mixed space that blood flows through, for one substance"
  extends Icons.Block;
  constant Real size = 1 "Typical concentration";
  constant String cUnit = "" "Unit of the concentration";
  constant Real volume = 1 "Volume, in dL for glucose and L for insulin";
  constant Real perfusion = 1 "Blood flow, in the volume's unit per minute";
  parameter Real cStart "Concentration at the start";
  input Real inflow "What arrives with the blood or is made here, less what is used, per minute";
  output Real outflow = perfusion*c "What leaves with the blood, per minute";
  output Real c(unit=cUnit, nominal=size) "Concentration";
initial equation
  c = cStart;
equation
  minute*der(c) = (inflow - outflow)/volume;
  annotation (
    Icon(graphics={
      Line(points={{-90,0},{90,0}},
        color={190,30,45}, thickness=0.5),
      Rectangle(extent={{-50,-25},{50,25}}, lineColor={190,30,45},
        fillColor={255,255,255}, fillPattern=FillPattern.Solid)}),
    Documentation(info="<html>
<p>A mass balance in which venous blood has the organ's concentration. The user gives
<code>inflow</code>, which includes what the arteries bring.</p>
</html>"));
end Organ;
