within GlucoFMU.Devices;
model Constant "A steady signal, such as a basal rate"
  extends Icons.Block;
  Interfaces.RealOutput y "The signal"
    annotation (Placement(transformation(extent={{100,-10},{120,10}})));

  parameter Real level = 0 "Its value";
equation
  y = level;
  annotation (
    Icon(graphics={
      Line(points={{-75,0},{75,0}},
        color={95,95,95}, thickness=0.5)}),
    Documentation(info="<html>
<p>The signal has the unit of the input that it feeds.</p>
</html>"));
end Constant;
