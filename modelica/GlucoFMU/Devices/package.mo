within GlucoFMU;
package Devices "A sensor, a pump, a controller and sources, to be wired or built as FMUs"
  extends Icons.Package;
  annotation (Documentation(info="<html>
<p>Their ports have the standard names of their roles, so a study takes them with no port map.</p>
<p><a href=\"modelica://GlucoFMU.Examples.ClosedLoop\">ClosedLoop</a> wires them to a patient.</p>
</html>"));
end Devices;
